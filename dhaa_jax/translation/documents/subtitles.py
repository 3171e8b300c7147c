"""SRT and WebVTT. A sentence that spans cues is translated whole, and shared back among them."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from itertools import groupby, pairwise

from dhaa_jax.translation.documents.cue_text import shared, wrapped
from dhaa_jax.translation.documents.inline import Code, Parts, literal, partners, spelled, text_of
from dhaa_jax.translation.documents.job import MAX_UNITS, Block, Job, Lines, Unit

_TIME = r"-?(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})(?:[,.:]\d{1,4})?"
_TIMING = re.compile(rf"\s*{_TIME}\s*[-–—]+ ?>\s*{_TIME}")
_CODE = r"<(?:/?[A-Za-z]|\d+:)[^<>]*>|\{(?:\\|[A-Za-z]:)[^{}]*\}|\\[Nnh]"
_CODES = re.compile(f"({_CODE})")
_WORD_TIME = re.compile(r"<\d[\d:.]+>")
_TAG = re.compile(r"<(/?)([A-Za-z]+)")
_REOPENED = re.compile(r"</(\w+)> <\1>")
_DASH = r"[-–—]|>>|&gt;&gt;"
_NEW_SPEAKER = re.compile(rf"(?:{_CODE})*?\s*(?:{_DASH}|<v[ .]|[♪♫#\[(]|[A-Z][A-Z .\d]+:)")
# A sound, or the name of a speaker, before the words that are spoken.
_LABEL = re.compile(
    rf"(?:(?:{_DASH}) ?)?(?:\[[^\[\]<>]+\]|\([^()<>]+\)|[A-Z][A-Z .\d]+:):? +(?=\S)"
)
_LEADING = re.compile(rf"(?:{_DASH}|[♪♫ ]|\.\.\.|…)+")
_TRAILING = re.compile(r"[♪♫ ]*(?:\.\.\.|…)|[♪♫ ]+")  # for a reversed text
_ENDED = re.compile(r"""[.?!。？！)\]]["'”’»]*$""")
_DANGLING = re.compile(r"(?:,|\b(?:the|an?|of|and|with|that|but|because|my|your|his|our))$")
_NOT_A_CUE = re.compile(r"(?:NOTE|STYLE|REGION)(?!\S)")
_LANGUAGE = re.compile(r"\AWEBVTT.*\n(?:.+\n)*?Language: *([\w-]+)")
_LONGEST_PAUSE, _MAX_CUES, _LONGEST_TEXT = 3, 5, 2000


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
    return job.with_target(text, _LANGUAGE.match(text))


def _cues(lines: list[str], webvtt: bool, job: Job) -> Iterator[tuple[range, tuple[int, int]]]:
    """Yield the lines between each cue's times and the next cue, with those times in seconds."""
    timed = []
    for number, line in enumerate(lines):
        if times := _TIMING.match(line):
            h, m, s, end_h, end_m, end_s = map(int, times.groups("0"))
            timed.append((number, (3600 * h + 60 * m + s, 3600 * end_h + 60 * end_m + end_s)))
        elif "-->" in line and re.match(r"\s*\d[\w:,. ]*-->", line):
            raise job.error("expected times such as 00:00:01,000 --> 00:00:02,500", number + 1)
    if not timed and not webvtt and any(map(str.strip, lines)):
        raise job.error("expected a cue's times, as in 00:00:01,000 --> 00:00:02,500", 1)
    for (number, seconds), (end, _) in pairwise([*timed, (len(lines), (0, 0))]):
        if end < len(lines):  # The line above the next times may be that cue's number or name.
            named = webvtt and not lines[end - 2].strip() and end - 2 > number
            if named or lines[end - 1].strip(" \t\ufeff").isdecimal():
                end -= 1
        if webvtt:
            starts = (at for at in range(number + 1, end) if not lines[at - 1].strip())
            end = next((at for at in starts if _NOT_A_CUE.match(lines[at])), end)
        yield range(number + 1, end), seconds


def _parts(raw: str) -> Parts:
    """A cue's text and codes, without the times of single words."""
    if "<" in raw:
        if _WORD_TIME.search(raw):
            raw = _WORD_TIME.sub("", re.sub(r"<c>([^<]*)</c>", r"\1", raw))
        raw = _REOPENED.sub(" ", raw)
    parts: Parts = []
    for index, piece in enumerate(_CODES.split(raw)):
        if index % 2 == 0:
            parts += [piece] if piece else []
        elif (tag := _TAG.match(piece)) and tag[2].lower() != "br":
            parts.append(Code("close" if tag[1] else "open", piece, tag[2].lower()))
        else:
            parts.append(Code("break" if tag or piece in ("\\N", "\\n") else "open", piece))
    return parts


def _speech(raw: str, seconds: tuple[int, int], webvtt: bool) -> _Speech:
    """A speech, with all dashes, musical notes, ellipses and styling taken off its edges."""
    parts = _parts(raw)
    pairs, before, after, first, last = partners(parts), "", "", 0, len(parts) - 1
    while first <= last:
        head, tail = parts[first], parts[last]
        if isinstance(head, str) and (edge := _LEADING.match(head)):
            before, parts[first] = before + edge[0], head[edge.end() :]
            first += not parts[first]
        elif isinstance(tail, str) and (edge := _TRAILING.match(tail[::-1])):
            after, parts[last] = tail[-edge.end() :] + after, tail[: -edge.end()]
            last -= not parts[last]
        elif pairs.get(first) == last:
            before, after = before + literal([head]), literal([tail]) + after
            first, last = first + 1, last - 1
        elif isinstance(head, Code) and first not in pairs:
            before, first = before + head.value, first + 1
        elif isinstance(tail, Code) and last not in pairs.values():
            after, last = tail.value + after, last - 1
        else:
            break
    parts = parts[first : last + 1]
    if webvtt:
        parts = [html.unescape(part) if isinstance(part, str) else part for part in parts]
    return _Speech(seconds, before, parts, after, raw=raw)


def _starts_speech(previous: str, line: str) -> bool:
    """Whether a cue's line is apart from the one above: a new speaker, a sound or a caption."""
    above, text = (_CODES.sub("", raw).strip() for raw in (previous, line))
    caption = above.isupper() != text.isupper() and len(above.split()) > 1 and text[:1].isupper()
    if above.count("[") + above.count("(") > above.count("]") + above.count(")"):
        return False
    return bool(_NEW_SPEAKER.match(line) or above.endswith(tuple("])♪♫")) or caption)


def _is_rolling(lines: list[str], cues: list[range]) -> bool:
    """Whether many cues begin with the unfinished line that ended the last, as live captions do."""
    shown = ([_CODES.sub("", lines[row]).strip() for row in rows] for rows in cues)
    pairs = pairwise(filter(None, (list(filter(None, cue)) for cue in shown)))
    return 3 * sum(a[-1] == b[0] and not _ENDED.search(b[0]) for a, b in pairs) > len(cues)


def _speeches(
    lines: list[str], rows: list[int], seconds: tuple[int, int], webvtt: bool, rolling: bool
) -> Iterator[_Speech]:
    later = (row for row in rows[1:] if rolling or _starts_speech(lines[row - 1], lines[row]))
    for first, end in pairwise([rows[0], *later, rows[-1] + 1]):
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
    def escape(text: str) -> str:
        return html.escape(text, quote=False) if webvtt else text.replace("-->", "→")

    pieces: list[str] = []
    for speech in speeches:
        text = speech.raw
        if speech.unit.result != speech.unit.parts:
            sizes = [len(text_of(other.parts)) for other in speech.sentence]
            share = shared(speech.unit.result, sizes)[speech.sentence.index(speech)]
            rows = [spelled(row, escape) for row in wrapped(share)]
            text = speech.before + _with_times("\n".join(rows or ["…"]), speech.raw) + speech.after
        pieces += text, speech.separator
    return "".join(pieces[:-1])


def _unbalanced(text: str) -> dict[str, int]:
    """How many more times each tag is opened than closed."""
    counts = defaultdict[str, int](int)
    for closes, name in _TAG.findall(text):
        counts[name.lower()] += -1 if closes else 1
    return {name: count for name, count in counts.items() if count}


def _share_units(speeches: list[_Speech], rolling: bool) -> None:
    """Give each speech a unit, which it shares with the other speeches of its sentence."""
    # Without stops, nothing shows where sentences end. A line that rolls must read the same twice.
    joins = not rolling and any(_ENDED.search(text_of(speech.parts)) for speech in speeches)
    sentence: list[_Speech] = []
    for speech in speeches:
        if joins and 0 < len(sentence) < _MAX_CUES and sentence[-1].continues_in(speech):
            speech.unit = sentence[-1].unit
            speech.unit.parts += " ", *speech.parts
        else:
            sentence = []
            speech.unit = Unit(f"at {timedelta(seconds=speech.seconds[0])}", list(speech.parts))
        sentence.append(speech)
        speech.sentence = sentence


def read(text: str, job: Job) -> Iterator[Block]:
    """Yield the text of each cue. Numbers, times, settings and notes lie between the blocks."""
    webvtt = text.lstrip().startswith("WEBVTT") or job.format == "vtt"
    index = Lines(text)
    lines, starts = index.lines, index.starts
    cues: list[tuple[int, int, list[_Speech]]] = []
    every: list[_Speech] = []
    timed = list(job.limited(_cues(lines, webvtt, job)))
    for rows, _ in timed:
        if rows and starts[rows.stop] - starts[rows.start] > _LONGEST_TEXT:
            raise job.error(f"a cue is over the limit of {_LONGEST_TEXT:,} characters", rows[0])
    rolling = _is_rolling(lines, [rows for rows, _ in timed])
    for rows, seconds in timed:
        for filled, paragraph in groupby(rows, lambda row: bool(lines[row].strip())):
            if filled and (found := list(paragraph)):
                speeches = list(_speeches(lines, found, seconds, webvtt, rolling))
                cues.append((starts[found[0]], starts[found[-1] + 1] - 1, speeches))
                every += speeches
        if len(every) > MAX_UNITS:
            raise job.too_many(units=True)
    _share_units(every, rolling)
    for start, end, speeches in cues:
        units, write = [speech.unit for speech in speeches], partial(_write, speeches, webvtt)
        yield Block(start, end, units, write, _unbalanced(text[start:end]))
