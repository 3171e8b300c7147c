"""Word documents. A paragraph's runs are merged, translated as one text, and made again.

The document's text is its XML parts, one after another. Each is edited in place.
"""

import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from dhaa_jax.text.files.reading import check_unpacked_size, decode_text
from dhaa_jax.text.files.xml import LocatedXml, declare_utf8, escape, name_of
from dhaa_jax.translation.documents.inline import Code, Kind, codes_of, partners
from dhaa_jax.translation.documents.job import (
    MAX_DOCUMENT,
    MAX_TOKENS,
    Block,
    Job,
    Unit,
    skipped_block,
)

_TRANSLATED = r"document\d*|header\d*|footer\d*|footnotes|endnotes"
_COUNTED = r"comments|charts/chart\d*|diagrams/data\d*"
_PARTS = re.compile(rf"word/(?:({_TRANSLATED})|({_COUNTED})|styles|settings)\.xml")
_SEPARATOR = "\0"  # which XML cannot hold
_CONTAINERS = "hyperlink", "ins", "moveTo", "smartTag", "sdt", "customXml", "dir", "bdo"
_DROPPED = "proofErr", "lastRenderedPageBreak", "softHyphen"
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("br", "cr", "tab", "ptab"), "break"),
    **dict.fromkeys(("oMath", "fldSimple", "sym"), "word"),
    **dict.fromkeys(("bookmarkStart", "commentRangeStart"), "open"),
}
_LANGUAGE = re.compile(r'(<\w+:(?:lang|themeFontLang)\s[^<>]*?\w+:val=")([\w-]+)')
_NO_DEFAULT_LANGUAGE = re.compile(
    r"(<(\w+):rPrDefault>\s*<\2:rPr>(?:(?!:lang\b).)*?)(?=</\2:rPr>)", re.S
)
_DELETION = re.compile(r"<\w+:(?:del|moveFrom)[ >]")
_CONTROL = re.compile(r"<(\w+):sdtPr>.*?</\1:sdtPr>", re.DOTALL)
_NOT_TYPED = re.compile(r"<\w+:(?:date|dropDownList|comboBox|checkbox|picture|showingPlcHdr)\b")
_MAX_UNPACKED, _MAX_XML = 4 * MAX_DOCUMENT, MAX_DOCUMENT // 2
_STYLE = "style"


def _part_names(job: Job) -> list[re.Match[str]]:
    with zipfile.ZipFile(io.BytesIO(job.data)) as archive:
        return list(filter(None, map(_PARTS.fullmatch, dict.fromkeys(archive.namelist()))))


def unpack(job: Job) -> tuple[str, list[int]]:
    """The XML of the body, headers, footers, notes and styles, and the other parts' checksums.

    The other parts are the pictures, the links' targets and all else that is not in the text.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(job.data)) as archive:
            names = [name[0] for name in _part_names(job)]
            size = sum(member.file_size for member in archive.infolist())
            check_unpacked_size(Path(job.name), size, len(job.data))
            xml_size = sum(archive.getinfo(name).file_size for name in names)
            for found, limit in ((size, _MAX_UNPACKED), (xml_size, _MAX_XML)):
                if found > limit:
                    raise job.error(f"it unpacks to over the limit of {limit // 2**20} MiB")
            if archive.testzip():
                raise zipfile.BadZipFile
            parts = [archive.read(name) for name in names]
            members = [m for m in archive.infolist() if m.filename.startswith("word/")]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError):
        raise job.error("damaged, protected by a password, or not DOCX") from None
    if not any("document" in name for name in names):
        raise job.error("not DOCX: it has no word/document.xml")
    texts = (decode_text(part, job.name, None, "utf-8", None) for part in parts)
    text = _SEPARATOR.join(declare_utf8(text.removeprefix("\ufeff")) for text in texts)
    if text.count("<") - text.count("</") > MAX_TOKENS:
        raise job.too_many()
    return text, sorted(member.CRC for member in members if member.filename not in names)


def pack(text: str, job: Job) -> bytes:
    """The source's archive, with its XML parts replaced by those in `text`."""
    parts = dict(zip((name[0] for name in _part_names(job)), text.split(_SEPARATOR), strict=True))
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(job.data)) as source, zipfile.ZipFile(out, "w") as archive:
        for name in dict.fromkeys(source.namelist()):
            member = zipfile.ZipInfo(name, source.getinfo(name).date_time)
            archive.writestr(member, parts.get(name) or source.read(name), zipfile.ZIP_DEFLATED)
    return out.getvalue()


def _unbound(control: re.Match[str]) -> str:
    """A text control without its binding, from which Word would fill in the source's text again."""
    if _NOT_TYPED.search(control[0]):
        return control[0]
    return re.sub(r"<\w+:dataBinding\b[^<>]*/>", "", control[0])


def prepare(text: str, job: Job) -> str:
    """Make the spelling language the target's, except for text in a third language."""
    text = _CONTROL.sub(_unbound, text)
    if not job.target:
        return text
    from langcodes import Language

    language = Language.get(job.target).maximize()
    tag = f"{language.language}-{language.territory}"  # Word's languages all have a region.
    text = _NO_DEFAULT_LANGUAGE.sub(rf'\1<\2:lang \2:val="{tag}"/>', text, count=1)
    return _LANGUAGE.sub(
        lambda m: m[1] + tag if not job.source or job.is_source(m[2]) else m[0], text
    )


class _Text(NamedTuple):
    """A run's text, its properties as XML, and those of them that can be seen."""

    text: str
    properties: str
    look: str


def _run_pieces(xml: LocatedXml, run: Any) -> Iterator[_Text | Code]:
    found = run.find("{*}rPr")
    properties = "" if found is None else xml.whole(found)
    settings = () if found is None else found.iterdescendants("{*}*")
    look = repr([(e.tag, e.items()) for e in settings if name_of(e) not in ("lang", "noProof")])
    for item in run:
        if (name := name_of(item)) in ("t", "noBreakHyphen"):
            yield _Text((item.text or "") if name == "t" else "\u2011", properties, look)
        elif name not in ("rPr", *_DROPPED):
            stage = next((value for key, value in item.items() if "fldCharType" in key), "")
            value = (properties + xml.whole(item)).join(xml.tags(run))
            yield Code(_KINDS.get(name, "close"), value, stage)


def _pieces(xml: LocatedXml, elements: Any) -> Iterator[_Text | Code]:
    for element in elements:
        name = name_of(element)
        inner = element.find("{*}sdtContent") if name == "sdt" else element
        if name in _CONTAINERS and inner is not None and len(inner):
            outside, inside = xml.spans[element], xml.spans[inner]
            yield Code("open", xml.text[outside.start : inside.content_start], name)
            yield from _pieces(xml, inner)
            yield Code("close", xml.text[inside.content_end : outside.end], name)
        elif name == "r":
            yield from _run_pieces(xml, element)
        elif name not in _DROPPED:
            yield Code(_KINDS.get(name, "close"), xml.whole(element))


def _run(prefix: str, text: str, properties: str) -> str:
    content = f'<{prefix}t xml:space="preserve">{escape(text)}</{prefix}t>'
    return f"<{prefix}r>{properties}{content}</{prefix}r>"


def _with_fields(pieces: list[_Text | Code], prefix: str) -> Iterator[_Text | Code]:
    """Make each field one code, since Word replaces whatever is inside it when it updates it.

    The text of a link is prose. So is that of a field over several paragraphs, such as an index.
    """
    stages = {"begin": Code("open", "", "field"), "end": Code("close", "", "field")}
    fields = partners([stages.get(p.name, "") if isinstance(p, Code) else "" for p in pieces])

    def joined(start: int, end: int) -> str:
        return "".join(
            _run(prefix, *p[:2]) if isinstance(p, _Text) else p.value for p in pieces[start:end]
        )

    at, link_ends = 0, set()
    while at < len(pieces):
        piece, end = pieces[at], at + 1
        if at in fields:
            names = [getattr(inner, "name", "") for inner in pieces[at : fields[at]]]
            result = at + names.index("separate") + 1 if "separate" in names else at
            if "HYPERLINK" in (instruction := joined(at, result)):
                piece, end = Code("open", instruction, "field"), result
                link_ends.add(fields[at])
            else:
                piece, end = Code("word", joined(at, fields[at] + 1)), fields[at] + 1
        elif isinstance(piece, Code) and piece.name in ("begin", "separate", "end"):
            ends_link = at in link_ends
            piece = Code("close", piece.value, "field") if ends_link else Code("break", piece.value)
        yield piece
        at = end


def _write(unit: Unit, prefix: str, usual: str) -> str:
    pieces, properties = [], usual
    for part in unit.result:
        if isinstance(part, str):
            pieces.append(_run(prefix, part, properties))
        elif part.name == _STYLE:
            properties = part.value if part.kind == "open" else usual
        else:
            pieces.append(part.value)
    return "".join(pieces)


def _block(xml: LocatedXml, elements: list[Any], place: str) -> Iterator[Block]:
    """Text that does not look like most of its paragraph stands between a pair of codes."""
    prefix, sizes, properties = xml.prefix(elements[0].getparent()), Counter[str](), {}
    pieces = list(_with_fields(list(_pieces(xml, elements)), prefix))
    for piece in pieces:
        if isinstance(piece, _Text):
            sizes[piece.look] += len(piece.text)
            properties[piece.look] = piece.properties
    if not sizes.total():
        return
    usual, parts = max(sizes, key=sizes.__getitem__), list[str | Code]()
    for look, run in groupby(pieces, lambda piece: getattr(piece, "look", usual)):
        items = [piece.text if isinstance(piece, _Text) else piece for piece in run]
        styled = [Code("open", properties[look], _STYLE), *items, Code("close", "", _STYLE)]
        parts += items if look == usual else styled
    unit = Unit(place, parts)
    if any(_DELETION.match(code.value) for code in codes_of(parts)):
        # With the deletion accepted or rejected, the paragraph would need different translations.
        unit.status, unit.flags = "failed", ("untranslated", "tracked changes")
    structure = sorted(code.value for code in codes_of(parts) if code.name != _STYLE)
    start, end = xml.spans[elements[0]].start, xml.spans[elements[-1]].end
    yield Block(start, end, [unit], partial(_write, unit, prefix, properties[usual]), structure)


def _paragraph(xml: LocatedXml, paragraph: Any, place: str) -> Iterator[Block]:
    """A text box holds paragraphs itself, and so divides the paragraph that it is anchored in."""

    def is_content(element: Any) -> bool:
        return name_of(element) != "pPr" and element.find(f".//{paragraph.tag}") is None

    for content, elements in groupby(paragraph.iterchildren("{*}*"), is_content):
        if content:
            yield from _block(xml, list(elements), place)


def read(text: str, job: Job) -> Iterator[Block]:
    """Yield the document's paragraphs. Those of comments, charts and diagrams are skipped."""
    offset = 0
    for name, part in zip(_part_names(job), text.split(_SEPARATOR), strict=True):
        stem, blocks = PurePosixPath(name[0]).stem, list[Block]()
        if name[1] or name[2]:
            xml = LocatedXml(part, job.name, None, 2 * MAX_TOKENS)
            namespace = xml.root.tag.rpartition("}")[0] + "}" if name[1] else "{*}"
            for number, paragraph in enumerate(xml.root.iter(f"{namespace}p"), 1):
                place = f"{stem}, paragraph {number}"
                if name[1]:
                    blocks += _paragraph(xml, paragraph, place)
                else:
                    blocks.append(skipped_block(place, "".join(paragraph.itertext()), 0))
        yield from (block.moved(offset) for block in sorted(blocks, key=lambda b: b.start))
        offset += len(part) + 1
