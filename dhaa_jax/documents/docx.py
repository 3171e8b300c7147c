"""Word documents. A paragraph's runs are merged, translated as one text, and made again."""

import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from dhaa_jax.documents.inline import Code, Parts
from dhaa_jax.documents.job import MAX_DOCUMENT, Job, Unit
from dhaa_jax.formats.files import check_unpacked_size
from dhaa_jax.formats.xml import XML, name_of, parse_xml, serialised, sibling_tag

_WITH_TEXT = re.compile(r"word/(document\d*|header\d*|footer\d*|footnotes|endnotes)\.xml")
_CONTAINERS = (
    "hyperlink",
    "ins",
    "moveTo",
    "smartTag",
    "sdt",
    "sdtContent",
    "fldSimple",
    "customXml",
)
_DROPPED = "proofErr", "lastRenderedPageBreak", "softHyphen"
_BREAKS = "br", "cr", "tab", "ptab"
_SPACE = f"{XML}space"
_MOST_UNPACKED = 4 * MAX_DOCUMENT


class _Text(NamedTuple):
    """A run's text, its properties, and what of them can be seen."""

    text: str
    properties: Any
    look: str


def _look(properties: Any) -> str:
    items = [] if properties is None else properties.iterdescendants("{*}*")
    return repr([(e.tag, e.items()) for e in items if name_of(e) not in ("lang", "noProof")])


def _pieces(parent: Any) -> Iterator[_Text | Code]:
    """A code's value is a verb for `_rebuild`, with its elements."""
    for child in parent:
        name = name_of(child)
        if name in _CONTAINERS:
            yield from (Code("open", ("enter", child)), *_pieces(child), Code("close", ("leave",)))
        elif child.tag == sibling_tag(parent, "r"):
            properties = child.find("{*}rPr")
            for item in child:
                kind = name_of(item)
                if kind in ("t", "noBreakHyphen"):
                    text = item.text or "" if kind == "t" else "\u2011"
                    yield _Text(text, properties, _look(properties))
                elif kind not in ("rPr", *_DROPPED):
                    yield Code("break" if kind in _BREAKS else "close", ("run", item, properties))
        elif name not in ("pPr", *_DROPPED):
            yield Code("word" if name == "oMath" else "close", ("keep", child))


def _parts(paragraph: Any) -> tuple[Parts, Any]:
    """Text that does not look like most of the paragraph is enclosed; also gives the usual look."""
    pieces = list(_pieces(paragraph))
    sizes, properties = Counter[str](), {}
    for piece in pieces:
        if isinstance(piece, _Text):
            sizes[piece.look] += len(piece.text)
            properties[piece.look] = piece.properties
    usual = max(sizes, key=sizes.__getitem__, default="")
    parts: Parts = []
    for look, run in groupby(pieces, lambda piece: getattr(piece, "look", None)):
        items: Parts = [piece.text if isinstance(piece, _Text) else piece for piece in run]
        if look not in (None, usual):
            items = [
                Code("open", ("style", properties[look])),
                *items,
                Code("close", ("style", properties[usual])),
            ]
        parts += items
    return parts, properties.get(usual)


def _rebuild(paragraph: Any, parts: Parts, style: Any) -> None:
    def add_run(item: Any, properties: Any) -> None:
        inside.append(run := paragraph.makeelement(sibling_tag(paragraph, "r")))
        run.extend([item] if properties is None else [deepcopy(properties), item])

    inside = paragraph
    paragraph[:] = paragraph.findall("{*}pPr")
    for part in parts:
        if isinstance(part, str):
            text = paragraph.makeelement(sibling_tag(paragraph, "t"), {_SPACE: "preserve"})
            text.text = part
            add_run(text, style)
            continue
        match part.value:
            case "style", properties:
                style = properties
            case "run", item, properties:
                add_run(item, properties)
            case "keep", element:
                inside.append(element)
            case "enter", element:
                inside.append(inside := element.makeelement(element.tag, element.attrib))
            case _:
                inside = inside.getparent()


def _members(job: Job) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(job.data)) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > _MOST_UNPACKED:
                raise job.error(f"it unpacks to over the limit of {_MOST_UNPACKED // 2**20} MiB")
            check_unpacked_size(Path(job.name), size, len(job.data))
            return {name: archive.read(name) for name in archive.namelist()}
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        NotImplementedError,
        RuntimeError,
        UnicodeError,
    ):
        raise job.error("damaged, protected by a password, or not DOCX") from None


def translate(job: Job) -> bytes:
    """The body with its tables and text boxes, headers, footers, footnotes and endnotes."""
    members = _members(job)
    roots = {
        name: parse_xml(io.BytesIO(members[name]), job.name, None)
        for name in members
        if _WITH_TEXT.fullmatch(name)
    }
    if not any("document" in name for name in roots):
        raise job.error("not DOCX: it has no word/document.xml")
    paragraphs, units = [], []
    for name, root in roots.items():
        for number, paragraph in enumerate(root.iter(sibling_tag(root, "p")), 1):
            parts, style = _parts(paragraph)
            paragraphs.append((paragraph, style))
            units.append(Unit(f"{Path(name).stem}, paragraph {number}", parts))
    for (paragraph, style), result in zip(paragraphs, job.translate(units), strict=True):
        if result.changed:
            _rebuild(paragraph, result.parts, style)
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, serialised(roots[name]) if name in roots else content)
    return out.getvalue()
