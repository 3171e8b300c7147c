"""CommonMark with tables, front matter, footnotes and maths. Only prose is rewritten."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from dhaa_jax.documents.hypertext import VERBATIM
from dhaa_jax.documents.inline import Code, Parts, text_of
from dhaa_jax.documents.job import Job, Unit, spliced

_LINES = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")
_SPECIAL = re.compile(r"[\\`*_\[\]<|~$]|&(?=#?\w+;)|#$")
_STARTS_A_BLOCK = re.compile(r"^(\s*\d{1,9}(?=[.)](?:\s|$))|\s*(?=[>=#+-]))")
_TAG = re.compile(r"<(/?)([A-Za-z]\w*)")
_DELIMITERS = "emphasis", "strikethrough"
_ALERT = re.compile(r"\[![A-Z]+\]\n|\[[ xX]\] ")


def _noting(name: str, rule: Callable[[Any, bool], bool]) -> Callable[[Any, bool], bool]:
    """markdown-it keeps no inline positions, so each rule is made to tell what it took."""

    def noted(state: Any, silent: bool) -> bool:
        start, taken = state.pos, rule(state, silent)
        if taken and not silent and state.src is state.env.get("source"):
            end = state.pos
            if name in ("link", "image"):
                label = state.md.helpers.parseLinkLabel(state, start + (name == "image"))
                state.env["spans"] += [(start, start + 1 + (name == "image"), "label", start)]
                state.env["spans"] += [(label, end, "target", start)]
            else:
                state.env["spans"].append((start, end, name, start))
        return taken

    return noted


def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"]).use(front_matter_plugin)
    parser.use(footnote_plugin, inline=False, move_to_end=False)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False)
    ruler = parser.inline.ruler
    for name, rule in zip(ruler.get_active_rules(), ruler.getRules(""), strict=True):
        if name != "text":
            ruler.at(name, _noting(name, rule))
    return parser


class _Prose(NamedTuple):
    """A paragraph's, heading's or cell's source, its place in the file, and each line's margin."""

    content: str
    line: int
    start: int
    end: int
    margins: list[str]
    in_table: bool


def _prose(tokens: list[Any], text: str) -> Iterator[_Prose]:
    lines = _LINES.findall(text)
    starts, at = [0, *accumulate(map(len, lines))], 0
    for before, token in pairwise(tokens):
        if token.type != "inline" or not token.content or not token.map:
            continue
        in_table, first, spans = before.type in ("th_open", "td_open"), token.map[0], []
        for number, line in enumerate(token.content.split("\n"), first):
            raw = line.replace("|", "\\|") if in_table else line.lstrip()
            find = text.find if in_table or before.type == "heading_open" else text.rfind
            found = find(raw, max(at, starts[number]), starts[number + 1])
            spans.append((found, found + len(raw)))
        if min(spans)[0] >= 0:
            margins = [text[end:start] for (_, end), (start, _) in pairwise(spans)]
            at = spans[-1][1]
            yield _Prose(token.content, first + 1, spans[0][0], at, margins, in_table)


def _shape(parser: MarkdownIt, env: dict[str, Any], content: str) -> Counter[Any]:
    """The markup that inline source makes. Its spans are left in `env`."""
    env.update(source=(content := content.replace("\r", "")), spans=[])
    tokens = parser.inline.parse(content, parser, env, [])
    kinds = ("text", "text_special", "softbreak")
    return Counter((t.type, t.attrs.get("href")) for t in tokens if t.type not in kinds)


def _part(prose: _Prose, start: int, end: int, rule: str, opened: int) -> str | Code:
    content = prose.content
    raw = content[start:end]
    if rule == "newline" or raw.startswith("\\\n"):
        hard = "\\" if raw[0] == "\\" else "  " * content.endswith("  ", 0, start)
        margin = prose.margins[content.count("\n", 0, start)]
        return Code("break", hard + margin) if hard else " "
    if rule in ("escape", "entity"):
        return html.unescape(raw) if rule == "entity" else raw[not raw[1:].isalnum() :] or raw
    raw = raw.replace("\n", " ")
    if rule == "target" and raw in ("]", "][]"):
        raw = f"][{' '.join(content[opened:start].partition('[')[2].split())}]"
    if rule in _DELIMITERS:
        before, after = content[start - 1 : start] or " ", content[end : end + 1] or " "
        if (before + after).isspace() or (raw[0] == "_" and (before + after).isalnum()):
            return raw
        opens = not after.isspace() and (
            before.isspace() or (after.isalnum() and not before.isalnum())
        )
        return Code("open" if opens else "close", raw)
    if rule == "html_inline" and (tag := _TAG.match(raw)):
        return Code("break" if tag[2].lower() == "br" else "close" if tag[1] else "open", raw)
    closes = rule in ("target", "footnote_ref", "html_inline")
    return Code("open" if rule == "label" else "close" if closes else "word", raw)


def _parts(prose: _Prose, spans: list[tuple[int, int, str, int]]) -> Parts:
    content, alert = prose.content, _ALERT.match(prose.content)
    parts: Parts = (
        [Code("break", alert[0].replace("\n", "".join(prose.margins[:1])))] if alert else []
    )
    at = alert.end() if alert else 0
    for start, end, rule, opened in sorted(spans):
        if start < at:
            continue
        tag = _TAG.match(content, start) if rule == "html_inline" else None
        if tag and tag[2] in VERBATIM and (close := content.find(f"</{tag[2]}>", start)) > start:
            end, rule = close + len(tag[2]) + 3, "verbatim"
        text = content[at:start]
        parts += (
            text.rstrip(" ") if rule == "newline" else text,
            _part(prose, start, end, rule, opened),
        )
        at = end
    return [*parts, content[at:]]


def _written(parts: Parts, bare: str) -> str:
    """Write a unit as Markdown, escaping each special character that is not in `bare`."""
    out, starts_line = [], True
    for part in parts:
        if isinstance(part, str):
            text = _SPECIAL.sub(lambda c: c[0] if c[0] in bare else f"\\{c[0]}", part)
            out.append(_STARTS_A_BLOCK.sub(r"\1\\", text) if starts_line else text)
        else:
            out.append(part.value)
        starts_line = isinstance(part, Code) and "\n" in part.value
    return "".join(out)


def translate(job: Job) -> str:
    """A translated paragraph is on one line. One that would parse otherwise stays, flagged."""
    whole, parser, env = job.text(), _parser(), dict[str, Any]()
    text = whole.removeprefix("\ufeff")
    found, shapes, units = list(_prose(parser.parse(text, env), text)), [], []
    for prose in found:
        shapes.append(_shape(parser, env, prose.content))
        units.append(Unit(f"line {prose.line}", _parts(prose, env["spans"])))
    changes = []
    for prose, shape, unit, result in zip(found, shapes, units, job.translate(units), strict=True):
        if not result.changed:
            continue
        # What the source left unescaped, as in a bare address, is first left so too.
        bare = "".join(
            c for c in "_*[]~$|" if c in text_of(unit.parts) and f"\\{c}" not in prose.content
        )
        tries = (
            _written(result.parts, unescaped + "|" * prose.in_table) for unescaped in (bare, "")
        )
        if new := next((new for new in tries if _shape(parser, env, new) == shape), None):
            changes.append(
                (prose.start, prose.end, new.replace("|", "\\|") if prose.in_table else new)
            )
        else:
            job.flag(unit, ["untranslated"], text_of(result.parts))
    return whole[: len(whole) - len(text)] + spliced(text, changes)
