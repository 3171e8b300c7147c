"""SRT and WebVTT. Only the lines of text are rewritten, so all else stays byte for byte."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby, pairwise

from dhaa_jax.documents.cue_text import Word, shared, words_of, wrapped
from dhaa_jax.documents.inline import Code, Parts
from dhaa_jax.documents.job import Job, Unit

_TIME = r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})[,.:]\d{1,3}"
_TIMING = re.compile(rf"\s*{_TIME} *--> *{_TIME}")
_CODE = r"<[/A-Za-z\d][^<>]*>|\{\\[^{}]*\}"
_EDGES = re.compile(rf"((?:{_CODE}|[-–—♪ ]|>>|&gt;&gt;)*+)(.*?)((?:</[^<>]*>|[♪ ])*+)")
_REOPENED = re.compile(r"</(\w+)> <\1>")
_SPEAKER = re.compile(rf"(?:{_CODE})*?(?:[-–—]|>>|&gt;&gt;|<v )")
_ENDED = re.compile(r"""(?:(?<!\.\.)\.|[?!。？！)\]])["'”’»]*$""")
_LONGEST_PAUSE, _MOST_CUES, _LONGEST_TEXT = 3, 5, 2000


@dataclass
class _Speech:
    """What one speaker says in one cue: its lines in the file, and the styling around its text."""

    lines: range
    start: int
    end: int
    before: str
    text: str
    after: str

    def goes_on_in(self, other: "_Speech") -> bool:
        """Whether this speech's last sentence continues in the `other` speech."""
        ended = _ENDED.search(self.text) or "♪" in self.after or _SPEAKER.match(other.before)
        return (
            not ended
            and other.start - self.end <= _LONGEST_PAUSE
            and bool(self.text and other.text)
        )


def _seconds(hours: str | None, minutes: str, seconds: str) -> int:
    return (int(hours or 0) * 60 + int(minutes)) * 60 + int(seconds)


def _cues(lines: list[str], webvtt: bool, job: Job) -> Iterator[tuple[list[int], tuple[int, int]]]:
    """The indices of each cue's lines of text, and its start and end in seconds."""
    for filled, block in groupby(range(len(lines)), lambda i: bool(lines[i].strip())):
        indices = list(block)
        if not filled or (
            webvtt and re.match(r"\ufeff?WEBVTT|NOTE\b|STYLE|REGION", lines[indices[0]])
        ):
            continue
        timed = [
            i
            for i in indices
            if "-->" in lines[i] and (i in indices[:2] or _TIMING.match(lines[i]))
        ]
        if not timed or timed[0] > indices[0] + 1:
            raise job.error(
                "expected a cue's times, as in 00:00:01,000 --> 00:00:02,500", indices[0] + 1
            )
        # The blank line between two cues may be missing.
        ends = [i - lines[i - 1].strip().isdecimal() for i in timed[1:]] + [indices[-1] + 1]
        for at, end in zip(timed, ends, strict=True):
            if not (times := _TIMING.match(lines[at].removeprefix("\ufeff"))):
                raise job.error("expected times such as 00:00:01,000 --> 00:00:02,500", at + 1)
            yield (
                list(range(at + 1, end)),
                (_seconds(*times.groups()[:3]), _seconds(*times.groups()[3:])),
            )


def _speeches(lines: list[str], webvtt: bool, job: Job) -> Iterator[_Speech]:
    for indices, times in _cues(lines, webvtt, job):
        firsts = [i for i in indices if i == indices[0] or _SPEAKER.match(lines[i])]
        for first, end in pairwise([*firsts, indices[-1] + 1] if indices else []):
            text = _REOPENED.sub(" ", " ".join(line.strip() for line in lines[first:end]))
            if len(text) > _LONGEST_TEXT:
                raise job.error(
                    f"a cue is over the limit of {_LONGEST_TEXT:,} characters", first + 1
                )
            edges = _EDGES.fullmatch(text)
            assert edges
            yield _Speech(range(first, end), *times, *edges.groups())


def _sentences(speeches: Iterator[_Speech]) -> list[list[_Speech]]:
    groups: list[list[_Speech]] = []
    for speech in speeches:
        if groups and len(groups[-1]) < _MOST_CUES and groups[-1][-1].goes_on_in(speech):
            groups[-1].append(speech)
        else:
            groups.append([speech])
    return groups


def _parts(group: list[_Speech], webvtt: bool) -> Parts:
    """An ellipsis that only carries a sentence over to the next cue is left out."""
    text = re.sub(r"(?:\.\.\.|…)?\n(?:\.\.\.|…)?", " ", "\n".join(speech.text for speech in group))
    parts: Parts = []
    for i, part in enumerate(re.split(f"({_CODE})", text)):
        if i % 2:
            parts.append(Code("open" if part[1].isalpha() else "close", part))
        else:
            parts.append(html.unescape(part) if webvtt else part)
    return parts


def translate(job: Job) -> str:
    """A sentence that spans cues is translated whole, and shared back among them."""
    lines = job.text().split("\n")
    webvtt = lines[0].removeprefix("\ufeff").startswith("WEBVTT")

    def written(word: Word) -> str:
        escape = (
            (lambda t: html.escape(t, quote=False)) if webvtt else lambda t: t.replace("-->", "→")
        )
        return "".join(escape(part) if isinstance(part, str) else part.value for part in word)

    groups = _sentences(_speeches(lines, webvtt, job))
    units = [Unit(f"line {group[0].lines[0] + 1}", _parts(group, webvtt)) for group in groups]
    out = [[line] for line in lines]
    for group, result in zip(groups, job.translate(units), strict=True):
        if not result.changed:
            continue
        shares = shared(words_of(result.parts), [len(speech.text) for speech in group])
        for speech, words in zip(group, shares, strict=True):
            rows = [" ".join(map(written, row)) for row in wrapped(words)]
            end = "\r" * lines[0].endswith("\r")
            text = speech.before + f"{end}\n".join(rows or ["…"]) + speech.after
            out[speech.lines.start : speech.lines.stop] = [[] for _ in speech.lines]
            out[speech.lines.start] = [text + "\r" * lines[speech.lines[-1]].endswith("\r")]
    return "\n".join(chain.from_iterable(out))
