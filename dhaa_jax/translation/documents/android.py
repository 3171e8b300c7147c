"""Android's string resources: strings, arrays of strings and plurals."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import PurePath
from typing import Any

from dhaa_jax.text.files.reading import ReadError
from dhaa_jax.text.files.xml import LocatedXml, declare_utf8, declared_encoding, escape, name_of
from dhaa_jax.translation.documents.inline import Code, Kind, Parts, codes_of, literal
from dhaa_jax.translation.documents.job import MAX_TOKENS, Block, Job, Unit
from dhaa_jax.translation.documents.keyed import Node, set_constant, with_comments
from dhaa_jax.translation.documents.messages import Message, guess_syntax, placeholders, unescaped

__all__ = ["declared_encoding", "prepare", "tree"]

_GROUPS = "string-array", "plurals"
_KINDS: dict[str, Kind] = {"g": "word", "br": "break"}
_COMMENT = re.compile(r"[ \t]*<!--.*-->[ \t]*")
_ESCAPE = re.compile(r"\\u([0-9A-Fa-f]{4})|\\(.)", re.DOTALL)
_QUOTE_OR_SPACE = re.compile(r'\\.|(")|([ \t\n]+)', re.DOTALL)
_SPELLINGS = str.maketrans({"\\": "\\\\", "'": "\\'", '"': '\\"', "\n": "\\n", "\t": "\\t"})
_CDATA = re.compile(r"\s*<!\[CDATA\[(?:(?!]]>).)*+]]>\s*", re.DOTALL)
_REFERENCE = re.compile(r"[@?][\w.:+/*-]+")
# A resource is for the program if its name says key or value, and its content is an identifier.
_FOR_THE_PROGRAM = re.compile(r"(?i)(?:^|_)(?:keys?|(?:entry)?values?)(?:[_.]|$)")
_IDENTIFIER = re.compile(r"[a-z][\w.-]*|[A-Z\d]+_[A-Z\d_]+")
_LOCALE = re.compile(r'<resources\s[^<>]*tools:locale="([\w-]+)"')


def _parse(text: str, job: Job) -> LocatedXml:
    xml = LocatedXml(text, job.name, None, MAX_TOKENS)
    if (root := name_of(xml.root)) != "resources":
        problem = f"{job.name}: not Android's strings, since the root element is <{root}>; "
        raise ReadError(problem, "if it is XLIFF or HTML, say so with --format")
    return xml


def prepare(text: str, job: Job) -> str:
    """Make the file's `tools:locale` the target's."""
    text = declare_utf8(text)
    return job.with_target(text, _LOCALE.search(text))


def _parts(xml: LocatedXml, element: Any) -> Parts:
    """A string as Android reads it: with escapes undone, and space collapsed outside quotes."""
    quoted = False

    def collapse(found: re.Match[str]) -> str:
        nonlocal quoted
        if found[1]:
            quoted = not quoted
            return ""
        return " " if found[2] and not quoted else found[0]

    def pieces(parent: Any) -> Iterator[str | Code]:
        yield parent.text or ""
        for child in parent:
            name = name_of(child)
            if name in ("", "g", "br") or not (child.text or len(child)):
                yield Code(_KINDS.get(name, "close"), xml.whole(child))
            else:
                start, end = xml.tags(child)
                yield from (Code("open", start, name), *pieces(child), Code("close", end, name))
            yield child.tail or ""

    def plain(text: str) -> str:
        return unescaped(_QUOTE_OR_SPACE.sub(collapse, text), _ESCAPE, {"n": "\n", "t": "\t"})

    raw: list[Any] = list(pieces(element))
    raw[0] = raw[0].lstrip(" \t\n")
    raw[-1] = re.sub(r"(?<![\\ \t\n])[ \t\n]++$", "", raw[-1])
    return [piece if isinstance(piece, Code) else plain(piece) for piece in raw]


def _block(xml: LocatedXml, element: Any, place: str, wanted: bool) -> Block:
    found, content = _parts(xml, element), xml.content(element)
    syntax = None if element.get("formatted") == "false" else guess_syntax(literal(found))
    markup = set(codes_of(found))
    parts = [
        part
        for piece in found
        for part in ([piece] if isinstance(piece, Code) else Message(piece, syntax, False).parts)
    ]
    is_key = _FOR_THE_PROGRAM.search(place) and _IDENTIFIER.fullmatch(content)
    is_prose = not (is_key or _REFERENCE.fullmatch(content) or content in ("true", "false"))
    unit = Unit(place, parts, "new" if wanted and is_prose else "skipped")

    def write() -> str:
        in_cdata, pieces = _CDATA.fullmatch(content), []
        for is_markup, run in groupby(unit.result, lambda part: part in markup):
            text = literal(run)
            if not is_markup:
                text = re.sub("(?<= ) ", r"\\u0020", text.translate(_SPELLINGS))
            pieces.append(text if is_markup or in_cdata else escape(text))
        text = re.sub("^ | $", r"\\u0020", re.sub("^[@?]", r"\\\g<0>", "".join(pieces)))
        return f"<![CDATA[{text}]]>" if in_cdata else text

    span = xml.spans[element]
    structure = sorted(markup), placeholders(literal(found), syntax)
    return Block(span.content_start, span.content_end, [unit], write, structure)


def _nodes(xml: LocatedXml, parent: Any, place: str, wanted: bool) -> Iterator[Node]:
    floor = xml.spans[parent].content_start
    for number, element in enumerate(parent.iterchildren("{*}*")):
        kind, span = name_of(element), xml.spans[element]
        name = element.get("name") or element.get("quantity") or number
        start, floor = with_comments(xml.text, span.start, floor, _COMMENT), span.end
        node = Node(name if place else (kind, name, element.get("product")), start, span.end)
        translatable = wanted and "false" not in map(element.get, ("translatable", "translate"))
        if kind in _GROUPS:
            node.children = list(_nodes(xml, element, f"{name}.", translatable))
        elif kind == "string" or (kind == "item" and (place or element.get("type") == "string")):
            node.block = _block(xml, element, f"{place}{name}", translatable)
            node.empty = not node.block.units[0].parts
        else:
            set_constant(node, f"{place}{name}", xml.text, span.start, span.end)
        yield node


def tree(text: str, job: Job) -> Node:
    """The file's resources. References, keys and what is marked as not translatable are skipped."""
    xml = _parse(text, job)
    span = xml.spans[xml.root]
    inside = span.content_start + len(xml.content(xml.root).rstrip())
    is_excluded = PurePath(job.name).name.startswith("donottranslate")
    wanted = xml.root.get("translatable") != "false" and not is_excluded
    children = list(_nodes(xml, xml.root, "", wanted))
    return Node(None, 0, len(text), children, inside=inside if inside < span.end else None)
