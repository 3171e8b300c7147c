"""Cutting HTML into tags, text and template code, and telling which of it is to be translated.

No input is an error here. As in a browser, whatever is not markup is text.
"""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from dhaa_jax.text.languages import language_tag
from dhaa_jax.translation.documents.inline import Code, Kind
from dhaa_jax.translation.documents.job import Job
from dhaa_jax.translation.protect.markup import is_self_closing


def _delimited(opening: str, closing: str) -> str:
    """A pattern that gives up at the next opening, so that unclosed ones take linear time."""
    return f"{opening}(?:(?!{opening})(?s:.))*?{closing}"


def _braces(depth: int) -> str:
    return rf"\{{(?:[^{{}}]++{f'|{_braces(depth - 1)}' if depth else ''})*+\}}"


BRACES = _braces(5)
# The names of the tags and shortcodes that enclose something other than prose.
_SOURCE_CODE = r"(?:code|highlight)[\w-]*+|output|mermaid|math|katex|comment|schema|javascript"
TEMPLATE = "|".join(
    [
        _delimited(rf"\{{%-?\s*(?:{_SOURCE_CODE})\b", rf"\{{%-?\s*end(?:{_SOURCE_CODE})\s*-?%\}}"),
        _delimited(rf"\{{\{{[<%]\s*(?:{_SOURCE_CODE})\b", rf"/(?:{_SOURCE_CODE})\s*[>%]\}}\}}"),
        _delimited(r"\{\{", r"\}\}\}?"),
        _delimited(r"\{%", r"%\}"),
        _delimited(r"\{\#(?![\w-]++\s*\})", r"\#\}"),
        _delimited("<%", "%>"),
        r"<\?(?s:.)*?(?:\?>|\Z)",
    ]
)
"""The tags of Jinja, Liquid, Go, Handlebars, ERB and PHP, and Hugo's shortcodes."""
_STATEMENT = re.compile(
    r"\{%|<%(?!=)|<\?(?!=|php\s+(?:echo|print|_e)\b)|\{\{[<%]\s*/"
    r"|\{\{[-~]?\s*(?:[#/^]|(?:if|else|end|range|with|define|block)\b)"
)
_VALUE = rf"""\"(?:{TEMPLATE}|[^"])*+"|'(?:{TEMPLATE}|[^'])*+'|{BRACES}"""
TAG = rf"""</?[A-Za-z][\w:.-]*+(?:=\s*+(?:{_VALUE})|{TEMPLATE}|[^<>={{]++|[={{]){{0,300}}+>"""
COMMENT = r"<!--(?s:.)*?(?:-->|\Z)"
_ATTRIBUTE = re.compile(rf"""(?:{TEMPLATE})|([^\s/>"'={{]+)(?:\s*=\s*({_VALUE}|[^\s>]*))?""")
TAG_NAME = re.compile(r"<(/?)([A-Za-z][\w:.-]*)")

VERBATIM = {"code", "kbd", "samp", "tt", "var", "math", "svg"}
STYLING = {"b", "del", "em", "i", "ins", "mark", "s", "small", "strong", "sub", "sup", "u"}
_RAW_TEXT = {"script", "style", "textarea"}
_NOT_PROSE = VERBATIM | _RAW_TEXT | {"pre"}
_VOID = set("area base br col embed hr img input link meta source track wbr".split())  # noqa: SIM905
_BLOCKS = set(
    """address article aside audio base blockquote body canvas caption center col colgroup datalist
    dd details dialog div dl dt fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 head header
    hgroup hr html iframe legend li link main menu meta nav noscript object ol optgroup option p pre
    rt script search section select source style summary table tbody td template textarea tfoot th
    thead title tr track ul video""".split()  # noqa: SIM905
)
# Elements whose end tag may be left out, and the start tags that then end them.
_ENDED_BY = {
    "p": _BLOCKS - {"select", "textarea", "script", "option", "optgroup", "video", "audio", "rt"},
    "option": {"option", "optgroup"},
    **{tag: {tag} for tag in ("li", "tr")},
    **{tag: {"td", "th", "tr"} for tag in ("td", "th")},
    **{tag: {"dt", "dd"} for tag in ("dt", "dd")},
}
_ICON = re.compile(r"material-(?:icons|symbols)|mat-icon|v-icon|md-icon")
_AFFECTS_CONTENT = re.compile("translate|lang|icon|symbols|&")  # a quick test, before parsing

Content = Literal["prose", "excluded", "code"]


class Token(NamedTuple):
    """A tag, a run of text or a piece of template code.

    `kind` is its part in a sentence: "text", a kind of `Code`, or None if it ends the sentence's
    paragraph. `content` tells whether it is in prose, in code, or in an excluded element.
    """

    start: int
    raw: str
    kind: Kind | Literal["text"] | None
    content: Content
    tag: str = ""

    @property
    def end(self) -> int:
        """The offset after the token."""
        return self.start + len(self.raw)


def template_code(raw: str) -> Code:
    """A statement such as `{% if %}` ends a sentence. An expression is one of its words."""
    comment = raw.startswith(("{#", "{/*", "<!"))
    return Code("close" if comment else "break" if _STATEMENT.match(raw) else "word", raw)


def attributes(tag: str) -> dict[str, re.Match[str]]:
    """A start tag's attributes by name. The second group of each match is the value, as spelled."""
    name = TAG_NAME.match(tag)
    if not name or " " not in tag.replace("\n", " "):
        return {}
    found = list(_ATTRIBUTE.finditer(tag, name.end()))
    return {match[1].lower(): match for match in reversed(found) if match[1]}  # The first counts.


def value_of(attribute: re.Match[str] | None) -> str:
    """An attribute's value, in lower case and without its quotes."""
    return html.unescape((attribute[2] or "").strip("\"'")).lower() if attribute else ""


class _Element(NamedTuple):
    tag: str
    content: Content
    whole: Kind | None  # If set, the element and all inside it are one code of this kind.


class _OpenElements:
    """The elements around the current token."""

    def __init__(self, job: Job) -> None:
        self._job, self._stack = job, [_Element("", "prose", None)]
        self._counts = defaultdict[str, int](int)

    @property
    def top(self) -> _Element:
        """The innermost element."""
        return self._stack[-1]

    def close(self, tag: str) -> None:
        """End the innermost element of that name, and any that are still open inside it."""
        while self._counts[tag]:
            self._counts[closed := self._stack.pop().tag] -= 1
            if closed == tag:
                break

    def _content(self, tag: str, raw: str) -> Content | Literal["icon"]:
        """What an element holds, as its name, its attributes and the element around it show."""
        outer, job = self.top.content, self._job
        if not _AFFECTS_CONTENT.search(raw.lower()):
            return "code" if tag in _NOT_PROSE else outer
        given = attributes(raw)
        translate, classes, lang = (value_of(given.get(n)) for n in ("translate", "class", "lang"))
        if _ICON.search(f"{tag} {classes}"):
            return "icon"
        if tag in _NOT_PROSE or outer == "code":
            return "code"
        if translate == "no" or "notranslate" in classes.split():
            return "excluded"
        if outer == "excluded":
            return "prose" if translate == "yes" else "excluded"
        is_foreign = job.source and not job.is_source(lang) and language_tag(lang)
        is_target = lang == (job.target or "").lower()
        return "excluded" if is_foreign and not is_target and tag not in ("html", "body") else outer

    def open(self, tag: str, raw: str) -> None:
        """Begin an element."""
        while tag in _ENDED_BY.get(self.top.tag, ()):
            self.close(self.top.tag)
        outer, content = self.top, self._content(tag, raw)
        whole = outer.whole
        if outer.content == "prose" and content != "prose" and tag not in _BLOCKS:
            whole = whole or ("open" if content == "icon" or tag == "svg" else "word")
        self._stack.append(_Element(tag, "code" if content == "icon" else content, whole))
        self._counts[tag] += 1


@cache
def _markup(dialect: str) -> re.Pattern[str]:
    code = {"html": "", "markdown": r"|``[^\n]*?``|`[^`\n]+`", "mdx": rf"|`[^`\n]+`|{BRACES}"}
    return re.compile(rf"(?P<tag>{TAG})|{COMMENT}|<![^<>]*>|{TEMPLATE}{code[dialect]}")


def tokens(text: str, job: Job, dialect: str = "html") -> Iterator[Token]:
    """Yield the tokens of a text. In the dialects "markdown" and "mdx", backticks mark code."""
    elements, at, markup = _OpenElements(job), 0, _markup(dialect)

    def token(start: int, end: int, kind: Kind | Literal["text"] | None, tag: str = "") -> Token:
        top = elements.top
        kind = top.whole or (kind if top.content == "prose" else None)
        return Token(start, text[start:end], kind, top.content, tag)

    while at < len(text):
        found = markup.search(text, at)
        start, end = found.span() if found else (len(text), len(text))
        if start > at:
            yield token(at, start, "text")
        if found and not found["tag"]:
            kind = template_code(found[0]).kind
            yield token(start, end, None if found[0].lower().startswith("<!doc") else kind)
        elif found and (name := TAG_NAME.match(found[0])):
            tag = name[2].lower()
            inline = tag not in _BLOCKS and not (dialect != "html" and tag in ("tabs", "tabitem"))
            if name[1]:
                yield token(start, end, "close" if inline else None, f"/{tag}")
                elements.close(tag)
            else:
                elements.open(tag, found[0])
                empty = tag in _VOID or is_self_closing(found[0])
                if tag in _RAW_TEXT and not empty:
                    closing = re.compile(f"</{tag}", re.IGNORECASE).search(text, end)
                    yield token(start, end, None, tag)
                    start, end, tag = end, closing.start() if closing else len(text), ""
                yield token(start, end, "break" if tag == "br" else "open" if inline else None, tag)
                if empty:
                    elements.close(tag)
        at = end
