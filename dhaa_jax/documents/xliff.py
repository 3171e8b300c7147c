"""XLIFF 1.2 and 2."""

from collections.abc import Iterator
from copy import deepcopy
from io import BytesIO
from typing import Any

from dhaa_jax.documents.inline import Code, Kind, Parts
from dhaa_jax.documents.job import Job, Translated, Unit
from dhaa_jax.formats.xliff import LINE_WRAP, SEGMENTS, translated_target
from dhaa_jax.formats.xml import XML, inherited, name_of, parse_xml, serialised, sibling_tag

_PAIRED = "g", "pc", "mrk"
_ALONE: dict[str, Kind] = {
    **dict.fromkeys(("bx", "bpt", "sc", "sm"), "open"),
    **dict.fromkeys(("ex", "ept", "ec", "em", "it", ""), "close"),
}


def _parts(element: Any, wrapped: bool) -> Iterator[str | Code]:
    """A code's value is its element, and whether that is whole or only begins; None ends one."""

    def text(raw: str | None) -> str:
        return LINE_WRAP.sub(" ", raw or "") if wrapped else raw or ""

    yield text(element.text)
    for child in element:
        kept = child.get("translate") == "no" or child.get("mtype") == "protected"
        if name_of(child) in _PAIRED and not kept:
            yield from (Code("open", (child, False)), *_parts(child, wrapped), Code("close", None))
        else:
            kind = "break" if child.get("ctype") == "lb" else _ALONE.get(name_of(child), "word")
            yield Code(kind, (child, True))
        yield text(child.tail)


def _fill(target: Any, parts: Parts) -> None:
    target.text, target[:] = None, []
    inside = target
    for part in parts:
        if isinstance(part, str):
            if len(inside):
                inside[-1].tail = (inside[-1].tail or "") + part
            else:
                inside.text = (inside.text or "") + part
        elif part.value is None:
            inside = inside.getparent()
        else:
            child, whole = part.value
            inside.append(
                copy := deepcopy(child) if whole else child.makeelement(child.tag, child.attrib)
            )
            copy.tail, inside = None, inside if whole else copy


def _source_to_translate(segment: Any) -> Any:
    """A segment's source element, or None if the segment is finished or excluded."""
    if translated_target(segment) is not None:
        return None
    settled = segment.get("approved") == "yes" or segment.get("state") in ("reviewed", "final")
    if settled or inherited(segment, "translate") == "no":
        return None
    segmented = segment.find("{*}seg-source")
    return segment.find("{*}source") if segmented is None else segmented


def _write(source: Any, result: Translated) -> None:
    segment = source.getparent()
    if (target := segment.find("{*}target")) is None:
        source.addnext(target := source.makeelement(sibling_tag(source, "target")))
        target.tail, source.tail = source.tail, segment.text
    _fill(target, result.parts)
    note = source.makeelement(sibling_tag(source, "note"))
    note.text = result.note
    if name_of(segment) == "trans-unit":
        target.set("state", "needs-review-translation")
        target.set("state-qualifier", "mt-suggestion")
        if result.flags:
            target.addnext(note)
        return
    segment.set("state", "translated")
    segment.set("subState", "dhaa:needs-review")
    if result.flags:
        unit = segment.getparent()
        if (notes := unit.find("{*}notes")) is None:
            first = next(unit.iterchildren(sibling_tag(source, "*")))
            first.addprevious(notes := source.makeelement(sibling_tag(source, "notes")))
        notes.append(note)


def translate(job: Job) -> bytes:
    """Targets are added, in a state that asks for review. Flags become notes."""
    root = parse_xml(BytesIO(job.data), job.name, job.encoding, "xliff")
    second = root.get("version", "1").startswith("2")
    attribute = "trgLang" if second else "target-language"
    for holder in [root] if second else root.iterfind("{*}file"):
        job.require_target(holder.get(attribute))
        if job.target and not holder.get(attribute):
            holder.set(attribute, job.target)
    segments = root.iter("{*}" + SEGMENTS[second])
    sources = [source for source in map(_source_to_translate, segments) if source is not None]
    units = [
        Unit(f"line {s.sourceline}", list(_parts(s, inherited(s, f"{XML}space") != "preserve")))
        for s in sources
    ]
    for source, result in zip(sources, job.translate(units), strict=True):
        _write(source, result)
    return serialised(root)
