"""SRT and WebVTT. A sentence that spans cues is translated whole, and shared back among them."""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from itertools import accumulate, groupby, pairwise

from dhaa_jax.translation.documents.cue_text import shared, wrapped
from dhaa_jax.translation.documents.inline import Code, Parts, literal, partners, text_of
from dhaa_jax.translation.documents.job import MAX_UNITS, Block, Job, Unit, spliced

_TIME = r"-?(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})(?:[,.:]\d{1,4})?"
_TIMING = re.compile(rf"\s*{_TIME}\s*[-–—]+ ?>\s*{_TIME}")
_CODE = r"<(?:/?[A-Za-z]|\d+:)[^<>]*>|\{(?:\\|[A-Za-z]:)[^{}]*\}|\\[Nnh]"
_WORD_TIME = re.compile(r"<\d[\d:.]+>")
_TAG = re.compile(r"<(/?)([A-Za-z]+)")
_REOPENED = re.compile(r"</(\w+)> <\1>")
_DASH = r"[-–—]|>>|&gt;&gt;"
_NEW_SPEAKER = re.compile(rf"(?:{_CODE})*?\s*(?:{_DASH}|<v[ .]|[♪♫#\[(]|[A-Z][A-Z .\d]+:)")
# A sound, or the name of a speaker, before the words that are spoken.
_LABEL = re.compile(
    rf"(?:(?:{_DASH}) ?)?(?:\[[^\[\]<>]+\]|\([^()<>]+\)|[A-Z][A-Z .\d]+:):? +(?=\S)"
)
_LEADING = re.compile(rf"(?:{_DASH}|[♪♫ ]|\.\.\.|…)*")
_TRAILING = re.compile(r"(?:\.\.\.|…)?[♪♫ ]*\Z")
_ENDED = re.compile(r"""[.?!。？！)\]]["'”’»]*$""")
_DANGLING = re.compile(r"(?:,|\b(?:the|an?|of|and|with|that|but|because|my|your|his|our))$")
_LANGUAGE = re.compile(r"\AWEBVTT.*\n(?:.+\n)*?Language: *([\w-]+)")
_LONGEST_PAUSE, _MOST_CUES, _LONGEST_TEXT = 3, 5, 2000


@dataclass(slots=True, eq=False)
class _Speech:
    """What one speaker says in one cue, between the styling and dashes at its edges."""

    seconds: tuple[int, int]
    before: str
    parts: Parts
    after: str
    separator: str = "\n"  # from the cue's next speech
    raw: str = ""
    sentence: list["_Speech"] = field(default_factory=list)  # the speeches that share its unit
    unit: Unit = field(init=False)

    def continues_in(self, other: "_Speech") -> bool:
        """Whether this speech's last sentence goes on in the `other` one, in the next cue."""
        text, following = text_of(self.parts), text_of(other.parts)
        if not (text and following) or other.seconds[0] - self.seconds[1] > _LONGEST_PAUSE:
            return False
        same_voice = self.before.startswith("<v") and other.before.startswith(self.before)
        new_speaker = _NEW_SPEAKER.match(other.raw) and not same_voice
        if new_speaker or _ENDED.search(text) or "♪" in self.after or self.seconds == other.seconds:
            return False
        trails_on = all(re.search(r"\.\.\.|…", edge) for edge in (self.after, other.before))
        return trails_on or following[0].islower() or bool(_DANGLING.search(text))


def prepare(text: str, job: Job) -> str:
    """Make the language in a WebVTT header the target's."""
    found = _LANGUAGE.match(text)
    return spliced(text, [(*found.span(1), job.retarget(found[1]))]) if found else text


def _cues(lines: list[str], webvtt: bool, job: Job) -> Iterator[tuple[range, tuple[int, int]]]:
    """Yield the lines between each cue's times and the next cue, with those times in seconds."""
    timed = []
    for number, line in enumerate(lines):
        if times := _TIMING.match(line):
            hours_minutes_seconds = [int(part or 0) for part in times.groups()]
            start, end = (
                (h * 60 + m) * 60 + s
                for h, m, s in (hours_minutes_seconds[:3], hours_minutes_seconds[3:])
            )
            timed.append((number, (start, end)))
        elif re.match(r"\s*\d[\w:,. ]*-->", line):
            raise job.error("expected times such as 00:00:01,000 --> 00:00:02,500", number + 1)
    if not timed and not webvtt and any(map(str.strip, lines)):
        raise job.error("expected a cue's times, as in 00:00:01,000 --> 00:00:02,500", 1)
    for (number, seconds), (end, _) in pairwise([*timed, (len(lines), (0, 0))]):
        if end < len(lines):  # The line above the next times may be that cue's number or name.
            named = webvtt and not lines[end - 2].strip() and end - 2 > number
            end -= named or lines[end - 1].strip(" \t\ufeff").isdecimal()
        for at in range(number + 1, end) if webvtt else ():
            if not lines[at - 1].strip() and re.match(r"(?:NOTE|STYLE|REGION)(?!\S)", lines[at]):
                end = at
                break
        yield range(number + 1, end), seconds


def _speech(raw: str, seconds: tuple[int, int], webvtt: bool) -> _Speech:
    parts: Parts = []
    untimed = (
        _WORD_TIME.sub("", re.sub(r"<c>([^<]*)</c>", r"\1", raw)) if _WORD_TIME.search(raw) else raw
    )
    for index, piece in enumerate(re.split(f"({_CODE})", _REOPENED.sub(" ", untimed))):
        tag = _TAG.match(piece)
        if index % 2 == 0:
            parts += [piece] if piece else []
        elif tag and tag[2].lower() != "br":
            parts.append(Code("close" if tag[1] else "open", piece, tag[2].lower()))
        else:
            parts.append(Code("break" if tag or piece in ("\\N", "\\n") else "open", piece))
    pairs, before, after, first, last = partners(parts), "", "", 0, len(parts) - 1
    closers, size = set(pairs.values()), None
    while first <= last and size != len(before + after):
        size, head, tail = len(before + after), parts[first], parts[last]
        if isinstance(head, str) and (edge := _LEADING.match(head)) and edge[0]:
            before, parts[first] = before + edge[0], head[edge.end() :]
            first += not parts[first]
        elif isinstance(tail, str) and (edge := _TRAILING.search(tail)) and edge[0]:
            after, parts[last] = edge[0] + after, tail[: edge.start()]
            last -= not parts[last]
        elif pairs.get(first) == last:
            before, after, first, last = (
                before + literal([head]),
                literal([tail]) + after,
                first + 1,
                last - 1,
            )
        elif isinstance(head, Code) and first not in pairs:
            before, first = before + head.value, first + 1
        elif isinstance(tail, Code) and last not in closers:
            after, last = tail.value + after, last - 1
    parts = [
        html.unescape(p) if webvtt and isinstance(p, str) else p for p in parts[first : last + 1]
    ]
    return _Speech(seconds, before, parts, after, raw=raw)


def _starts_speech(previous: str, line: str) -> bool:
    """Whether a cue's line is apart from the one above: a new speaker, a sound or a caption."""
    above, text = (re.sub(_CODE, "", raw).strip() for raw in (previous, line))
    caption = above.isupper() != text.isupper() and len(above.split()) > 1 and text[:1].isupper()
    word_times = _WORD_TIME.search(line) and not _WORD_TIME.search(previous)
    if above.count("[") + above.count("(") > above.count("]") + above.count(")"):
        return False
    return bool(_NEW_SPEAKER.match(line) or above.endswith(tuple("])♪♫")) or caption or word_times)


def _speeches(
    lines: list[str], rows: list[int], seconds: tuple[int, int], webvtt: bool
) -> Iterator[_Speech]:
    firsts = [rows[0], *(row for row in rows[1:] if _starts_speech(lines[row - 1], lines[row]))]
    for first, end in pairwise([*firsts, rows[-1] + 1]):
        raw = " ".join(line.strip() for line in lines[first:end])
        if label := _LABEL.match(raw):
            speech = _speech(label[0].rstrip(), seconds, webvtt)
            speech.separator, raw = " ", raw[label.end() :]
            yield speech
        yield _speech(raw, seconds, webvtt)


def _with_times(text: str, source: str) -> str:
    """Spread the times of a source's single words evenly over the words of its translation."""
    if not (times := _WORD_TIME.findall(source)):
        return text
    words, starts = re.findall(r"\s*(?:<[^<>]*>|\S)+", text), defaultdict[int, str](str)
    for number, time in enumerate(times, 1):
        starts[number * len(words) // (len(times) + 1)] += time
    spanned = "<c>" in source and "<" not in text
    return "".join(
        starts[index] + (f"<c>{word}</c>" if spanned and starts[index] else word)
        for index, word in enumerate(words)
    )


def _write(speeches: list[_Speech], webvtt: bool) -> str:
    def spell(part: str | Code) -> str:
        if isinstance(part, Code):
            return part.value
        return html.escape(part, quote=False) if webvtt else part.replace("-->", "→")

    pieces: list[str] = []
    for speech in speeches:
        text = speech.raw
        if speech.unit.result != speech.unit.parts:
            sizes = [len(text_of(other.parts)) for other in speech.sentence]
            share = shared(speech.unit.result, sizes)[speech.sentence.index(speech)]
            rows = ["".join(map(spell, row)) for row in wrapped(share)]
            text = speech.before + _with_times("\n".join(rows or ["…"]), speech.raw) + speech.after
        pieces += text, speech.separator
    return "".join(pieces[:-1])


def _unbalanced(text: str) -> dict[str, int]:
    """How many more times each tag is opened than closed."""
    counts = Counter[str]()
    for closes, name in _TAG.findall(text):
        counts[name.lower()] += -1 if closes else 1
    return {name: count for name, count in counts.items() if count}


def read(text: str, job: Job) -> Iterator[Block]:
    """Yield the text of each cue. Numbers, times, settings and notes lie between the blocks."""
    lines, webvtt = text.split("\n"), text.lstrip().startswith("WEBVTT") or job.format == "vtt"
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    cues: list[tuple[int, int, list[_Speech]]] = []
    every: list[_Speech] = []
    for rows, seconds in job.limited(_cues(lines, webvtt, job)):
        if rows and starts[rows.stop] - starts[rows.start] > _LONGEST_TEXT:
            raise job.error(f"a cue is over the limit of {_LONGEST_TEXT:,} characters", rows[0])
        for filled, paragraph in groupby(rows, lambda row: bool(lines[row].strip())):
            if filled and (found := list(paragraph)):
                speeches = list(_speeches(lines, found, seconds, webvtt))
                cues.append((starts[found[0]], starts[found[-1] + 1] - 1, speeches))
                every += speeches
        if len(every) > MAX_UNITS:
            raise job.too_many(units=True)
    # Automatic captions have no stops, so nothing shows where their sentences end.
    punctuated = any(_ENDED.search(text_of(speech.parts)) for speech in every)
    sentence: list[_Speech] = []
    for speech in every:
        if not (
            punctuated and 0 < len(sentence) < _MOST_CUES and sentence[-1].continues_in(speech)
        ):
            sentence, unit = [], Unit(f"at {timedelta(seconds=speech.seconds[0])}", [])
        unit.parts += [" ", *speech.parts] if sentence else speech.parts
        sentence.append(speech)
        speech.sentence, speech.unit = sentence, unit
    for start, end, speeches in cues:
        units = [speech.unit for speech in speeches]
        yield Block(
            start, end, units, partial(_write, speeches, webvtt), _unbalanced(text[start:end])
        )
