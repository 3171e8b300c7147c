"""HTML pages and fragments. Only the stretches that change are rewritten."""

import codecs
import html
import re
from contextlib import suppress
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import accumulate, groupby

from dhaa_jax.documents.inline import Code, Kind, Parts, text_of
from dhaa_jax.documents.job import Job, Unit, spliced

VERBATIM = {"code", "kbd", "samp", "tt", "var", "math", "svg"}
_KEPT = VERBATIM | {"script", "style", "pre", "textarea"}
_INLINE = VERBATIM | {
    *("a", "abbr", "b", "bdi", "bdo", "big", "cite", "data", "del", "dfn", "em", "font", "i"),
    *("img", "ins", "mark", "q", "s", "small", "span", "strong", "sub", "sup", "time", "u", "wbr"),
}
_VOID = {
    "area",
    "base",
    "br",
    "col",
    "embed",
    "hr",
    "img",
    "input",
    "link",
    "meta",
    "source",
    "track",
    "wbr",
}
# Elements whose end tag may be left out, and the start tags that then end them.
_ENDED_BY = {
    **{tag: (tag,) for tag in ("li", "option", "tr")},
    **dict.fromkeys(("td", "th"), ("td", "th", "tr")),
    **dict.fromkeys(("dt", "dd"), ("dt", "dd")),
}
_READ_ALOUD = "alt", "title", "placeholder", "aria-label"
_ATTRIBUTE = re.compile(r"""([^\s/>"'=]+)(?:\s*=\s*("[^"]*"|'[^']*'|[^\s>]*))?""")
_CHARSET = re.compile(r"""(<meta\s[^>]{0,200}charset\s*=\s*["']?)([\w-]+)""", re.IGNORECASE)
_SPACES = re.compile(r"[ \t\r\n\f]+")
_MOST_OPEN = 512


@dataclass
class _Token:
    """`kind` is its part in a unit: text, a code's kind, or None for what ends a unit."""

    line: int
    start: int
    kind: Kind | str | None
    tag: str = ""
    attributes: tuple[str, ...] = ()
    raw: str = ""
    changes: list[tuple[int, int, str]] = field(default_factory=list)

    def written(self) -> str:
        return spliced(self.raw, self.changes)


class _Tokens(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.found: list[_Token] = []
        self._starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        # Each open element's tag, whether it is kept, and whether it lies in a kept inline one.
        self._open = [("", False, False)]

    def add(self, kind: str | None, tag: str = "", attributes: tuple[str, ...] = ()) -> None:
        line, column = self.getpos()
        _, kept, inline = self._open[-1]
        kind = "word" if inline else None if kept else kind
        self.found.append(_Token(line, self._starts[line - 1] + column, kind, tag, attributes))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: (value or "").lower() for name, value in attrs}
        while (
            (last := self._open[-1][0]) == "p" and tag not in _INLINE | {"br"}
        ) or tag in _ENDED_BY.get(last, ()):
            self._open.pop()
        _, kept, inline = self._open[-1]
        refused = given.get("translate") == "no" or "notranslate" in given.get("class", "").split()
        kept = refused or (kept and given.get("translate") != "yes")
        described = tag == "meta" and given.get("name") == "description"
        attributes = () if kept else ("content",) if described else _READ_ALOUD
        kept = kept or tag in _KEPT
        self._open.append(
            (tag, kept, inline or (kept and tag in _INLINE and not self._open[-1][1]))
        )
        self.add("break" if tag == "br" else "open" if tag in _INLINE else None, tag, attributes)
        if tag in _VOID or len(self._open) > _MOST_OPEN:
            self._open.pop()

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_starttag(tag, attrs)
        if self._open[-1][0] == tag:
            self._open.pop()

    def handle_endtag(self, tag: str) -> None:
        self.add("close" if tag in _INLINE else None)
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth][0] == tag:
                del self._open[depth:]
                break

    def handle_data(self, data: str) -> None:
        self.add("text")

    def handle_comment(self, data: str) -> None:
        self.add("close")

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def _tokens(text: str, job: Job) -> list[_Token]:
    parser = _Tokens(text)
    try:
        parser.feed(text)
    except AssertionError:
        raise job.error("bad HTML: a <![ section is malformed", parser.getpos()[0]) from None
    if re.match(r"<[A-Za-z/!?]", parser.rawdata):
        raise job.error("bad HTML: a tag or a comment is not closed", parser.getpos()[0])
    parser.add("text")
    ends = [token.start for token in parser.found[1:]] + [len(text)]
    for token, end in zip(parser.found, ends, strict=True):
        token.raw = text[token.start : end]
    parser.found[0].raw = text[: parser.found[0].start] + parser.found[0].raw
    return parser.found


def _parts(run: list[_Token]) -> Parts:
    parts: Parts = []
    for kind, tokens in groupby(run, lambda token: token.kind):
        if kind == "text":
            parts.append(_SPACES.sub(" ", html.unescape("".join(token.raw for token in tokens))))
        else:
            parts.append(Code(kind, list(tokens)))
    return parts


def _set_language(token: _Token, target: str) -> None:
    named = [a for a in _ATTRIBUTE.finditer(token.raw, 5) if a[1].lower() in ("lang", "xml:lang")]
    token.changes += [(*a.span(), f'{a[1]}="{target}"') for a in named] or [
        (5, 5, f' lang="{target}"')
    ]


def _declared_encoding(data: bytes) -> str | None:
    """A browser reads Latin-1 and ASCII as Windows-1252, and a declared UTF-16 as UTF-8."""
    found = _CHARSET.search(data[:2000].decode("latin-1"))
    with suppress(LookupError):
        name = (
            codecs.lookup(found[2]).name if found and not data.startswith(codecs.BOM_UTF8) else None
        )
        return "cp1252" if name in ("iso8859-1", "ascii") else None if name == "utf-16" else name
    return None


def translate(job: Job) -> str:
    """Text and the attributes that people read. `lang` and any declared encoding are set."""
    text = job.text(_declared_encoding(job.data))
    tokens = _tokens(
        _CHARSET.sub(lambda m: m[0] if m[2].lower() == "utf-8" else f"{m[1]}utf-8", text, 1), job
    )
    values = [
        (token, found)
        for token in tokens
        for found in (
            _ATTRIBUTE.finditer(token.raw, len(token.tag) + 1) if token.attributes else ()
        )
        if found[1].lower() in token.attributes and found[2]
    ]
    runs = [list(run) for _, run in groupby(tokens, lambda token: token.kind is None)]
    units = [
        Unit(f"line {t.line}", [html.unescape(v[2][1:-1] if v[2][0] in "\"'" else v[2])])
        for t, v in values
    ]
    units += [Unit(f"line {run[0].line}", _parts(run) if run[0].kind else []) for run in runs]
    results = job.translate(units)
    for (token, found), result in zip(values, results, strict=False):
        if result.changed:
            token.changes.append((*found.span(2), f'"{html.escape(text_of(result.parts))}"'))
    for token in tokens:
        if token.tag == "html" and job.target:
            _set_language(token, job.target)
    out = []
    for run, result in zip(runs, results[len(values) :], strict=True):
        for part in result.parts if result.changed else [Code("word", run)]:
            if isinstance(part, str):
                out.append(html.escape(part, quote=False))
            else:
                out += [token.written() for token in part.value]
    return "".join(out)
