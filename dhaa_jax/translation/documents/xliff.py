"""XLIFF 1.2 and 2. Each unfinished segment gets a target, in a state that asks for review."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, Self

from dhaa_jax.text.files.xliff import LINE_WRAP, languages, plain_text, translated_target
from dhaa_jax.text.files.xml import (
    XML,
    LocatedXml,
    declare_utf8,
    declared_encoding,
    escape,
    inherited,
    name_of,
    with_attribute,
)
from dhaa_jax.text.languages import language_tag
from dhaa_jax.translation.documents.inline import Code, Kind, Parts, codes_of, spelled, text_of
from dhaa_jax.translation.documents.job import (
    MAX_TOKENS,
    REVIEW,
    Block,
    Change,
    Job,
    Unit,
    review_note,
    spliced,
)
from dhaa_jax.translation.documents.keyed import Node, count_for
from dhaa_jax.translation.documents.naming import catalogue_language

__all__ = ["declared_encoding", "prepare", "read", "tree"]

_UNITS, _GROUPS = ("trans-unit", "unit"), ("file", "body", "group")
_ENCLOSING = "g", "pc", "mrk"
_STANDALONE: dict[str, Kind] = {
    **dict.fromkeys(("bx", "bpt", "sc", "sm"), "open"),
    **dict.fromkeys(("ex", "ept", "ec", "em", "it", ""), "close"),
}
_SETTLED = "reviewed", "final", "signed-off"
_REUSED, _SUGGESTED = ("translated", "leveraged-tm"), ("needs-review-translation", "mt-suggestion")


def _parse(text: str, job: Job) -> LocatedXml:
    return LocatedXml(text, job.name, "xliff", MAX_TOKENS)


def prepare(text: str, job: Job) -> str:
    """Declare the target language, or refuse a file for other languages than the model's."""
    text = declare_utf8(text)
    xml, changes = job.parsed(text, _parse), []
    is_version_2 = xml.root.get("version", "1").startswith("2")
    for holder in [xml.root] if is_version_2 else xml.root.iterfind("{*}file"):
        source, target = languages(holder)
        if job.source and language_tag(source or "") and not job.is_source(source):
            raise job.error(f"its source language is {source}, and the model reads {job.source}")
        if not target and not job.is_source(named := catalogue_language(job.name)):
            job.require_target(named)
        if (new := job.retarget(target or "")) != (target or ""):
            start, end = xml.spans[holder][:2]
            attribute = "trgLang" if is_version_2 else "target-language"
            changes.append((start, end, with_attribute(text[start:end], attribute, new)))
    return spliced(text, changes)


def _parts(xml: LocatedXml, element: Any) -> Parts:
    preserved = inherited(element, f"{XML}space") == "preserve"

    def text(raw: str | None) -> str:
        return (raw or "") if preserved else LINE_WRAP.sub(" ", raw or "")

    parts: Parts = [text(element.text)]
    for child in element:
        name = name_of(child)
        protected = name and (child.get("translate") == "no" or child.get("mtype") == "protected")
        movable = name and child.get("canReorder", "yes") == "yes"
        if name in _ENCLOSING and not protected and (len(child) or child.text):
            start, end, pair = *xml.tags(child), name if movable else ""
            parts += Code("open", start, pair), *_parts(xml, child), Code("close", end, pair)
        else:
            kind, pair = _STANDALONE.get(name, "word" if movable else "close"), ""
            identifier = (name and child.get("id")) or ""
            if name and (child.get("ctype") == "lb" or identifier.startswith("LINE_BREAK")):
                kind = "break"
            elif tag := re.match(r"(START|CLOSE)_(\w+?)(?:_\d+)?$", identifier):  # Angular's
                kind, pair = "open" if tag[1] == "START" else "close", tag[2]
            elif protected and not plain_text(child).strip():
                kind = "close"
            elif movable and name in _STANDALONE:
                pair = child.get("rid") or child.get("startRef") or identifier
            parts.append(Code(kind, xml.whole(child), pair))
        parts.append(text(child.tail))
    return [part for part in parts if part]


class _Segment(NamedTuple):
    """A text to translate. In XLIFF 1.2 its elements may be `mrk`s, inside a source and target."""

    holder: Any  # the trans-unit or the segment
    source: Any
    target: Any
    unit: Unit


def _segments(xml: LocatedXml, holder: Any, key: Any) -> Iterator[_Segment]:
    source, target = holder.find("{*}source"), holder.find("{*}target")
    pairs = [(source, target)] if source is not None else []
    marks = holder.findall("{*}seg-source//{*}mrk[@mtype='seg']")
    by_id = {mark.get("mid"): mark for mark in holder.iterfind("{*}target//{*}mrk[@mtype='seg']")}
    unmarked = translated_target(holder) is not None and not by_id
    if marks and not (unmarked and plain_text(target) != plain_text(source)):
        pairs = [(mark, by_id.get(mark.get("mid"))) for mark in marks]
    state = holder.get("state") or (None if target is None else target.get("state"))
    settled = holder.get("approved") == "yes" or state in _SETTLED
    trados = {seg.get("id"): seg for seg in holder.iterfind("{*}seg-defs/{*}seg")}
    for old, new in pairs:
        unit = Unit(f"line {old.sourceline}", _parts(xml, old), key=key)
        existing = [] if new is None or translated_target(holder) is None else _parts(xml, new)
        properties = trados.get(old.get("mid"), {})
        is_locked = inherited(holder, "translate") == "no" or properties.get("locked") == "true"
        # Tools fill a new target with a copy of the source. Only a state shows that it is meant.
        meant = settled or state not in (None, "initial") or properties.get("conf")
        copy = text_of(existing).split() == text_of(unit.parts).split() and not meant
        if (text_of(existing).strip() or codes_of(existing)) and not copy:
            unit.status, unit.existing = "kept", existing
            unit.draft = "needs-" in f"{state} {holder.get('subState')}" and not settled
        elif settled or is_locked:
            unit.status = "skipped"
        yield _Segment(holder, old, new, unit)


def _indented(xml: LocatedXml, neighbour: Any, text: str) -> str:
    """A new element's text, with the line end and indentation that its neighbour has."""
    start = xml.spans[neighbour].start
    return re.split(r"\S", xml.text[max(0, start - 100) : start])[-1] + text


def _after(xml: LocatedXml, neighbour: Any, text: str) -> Change:
    """Insert an element after another, with the same indentation."""
    return xml.spans[neighbour].end, xml.spans[neighbour].end, _indented(xml, neighbour, text)


def _marked_content(xml: LocatedXml, segments: list[_Segment]) -> str:
    """A target's `mrk`s, filled in. If it lacks any of them, the source's marks are copied."""
    has_marks, changes = all(segment.target is not None for segment in segments), []
    for _, source, target, unit in segments:
        if unit.translation is not None or not has_marks:
            text = "" if unit.status == "failed" else spelled(unit.result, escape)
            text = xml.content(target) if unit.status == "kept" else text
            mark = target if has_marks else source
            changes.append((*xml.outer(mark), text.join(xml.tags(mark))))
    span = xml.spans[segments[0].holder.find("{*}target" if has_marks else "{*}seg-source")]
    return spliced(xml.text, changes, span.content_start, span.content_end)


def _target_change(xml: LocatedXml, segments: list[_Segment], reused: bool) -> Change:
    """Write the target of one trans-unit or segment."""
    holder, source, _, unit = segments[0]
    is_marked = name_of(source) == "mrk"
    content = _marked_content(xml, segments) if is_marked else spelled(unit.result, escape)
    target, segmented = holder.find("{*}target"), holder.find("{*}seg-source")
    prefix = xml.prefix(holder)
    start, end = (f"<{prefix}target>", f"</{prefix}target>") if target is None else xml.tags(target)
    if name_of(holder) == "trans-unit":
        state, qualifier = _REUSED if reused else _SUGGESTED
        start = with_attribute(with_attribute(start, "state", state), "state-qualifier", qualifier)
    if target is not None:
        return *xml.outer(target), start + content + end
    before = holder.find("{*}source") if segmented is None else segmented
    return _after(xml, before, start + content + end)


def _note_change(xml: LocatedXml, element: Any, text: str) -> Change:
    """Add notes to a unit: at its end in XLIFF 1.2, and before its segments in 2."""
    prefix = xml.prefix(element)
    if name_of(element) == "trans-unit":
        *_, last = element.iterchildren("{*}source", "{*}seg-source", "{*}target")
        return _after(xml, last, text)
    if (group := element.find("{*}notes")) is not None:
        return xml.spans[group].content_end, xml.spans[group].content_end, text
    first = xml.spans[next(element.iterchildren("{*}originalData", "{*}segment", "{*}ignorable"))]
    return first.start, first.start, f"<{prefix}notes>{text}</{prefix}notes>"


def _write(xml: LocatedXml, element: Any, segments: list[_Segment]) -> str:
    changes, notes = [], [review_note(segment.unit for segment in segments)]
    for holder, grouped in groupby(segments, lambda segment: segment.holder):
        group = list(grouped)
        filled = [segment for segment in group if segment.unit.translation is not None]
        if not filled:
            continue
        reused = not any(segment.unit.needs_review for segment in filled)
        changes.append(_target_change(xml, group, reused))
        for segment in filled:
            old = plain_text(segment.target).strip()
            if old and old != plain_text(segment.source).strip():
                notes.append(f"Earlier translation: {old}")
        if name_of(holder) == "segment":
            tag = with_attribute(xml.tags(holder)[0], "state", "translated")
            tag = tag if reused else with_attribute(tag, "subState", "dhaa:needs-review")
            changes.append((*xml.spans[holder][:2], tag))
    if any(notes):
        tag = f"{xml.prefix(element)}note"
        text = "".join(f"<{tag}>{escape(note)}</{tag}>" for note in notes if note)
        changes.append(_note_change(xml, element, text))
    return spliced(xml.text, changes, *xml.outer(element))


def _count(element: Any, job: Job) -> int | None:
    """A number that a unit serves, if it is a plural form of Apple's, of gettext's or of Qt's."""
    group = element.getparent()
    if group.get("restype") == "x-gettext-plurals":
        return 1 if element is next(group.iterchildren("{*}trans-unit"), None) else None
    return count_for(element.get("resname") or element.get("id") or "", job)


def read(text: str, job: Job) -> Iterator[Block]:
    """Yield the file's units, with a `Unit` for each of their segments."""
    xml = job.parsed(text, _parse)
    for element in xml.root.iter(*(f"{{*}}{name}" for name in _UNITS)):
        holders = [element] if name_of(element) == "trans-unit" else element.findall("{*}segment")
        segments = [s for holder in holders for s in _segments(xml, holder, element.get("id"))]
        structure = []
        for _, source, target, unit in segments:
            unit.count = _count(element, job)
            shown = _parts(xml, target) if unit.status == "kept" else unit.parts
            structure.append((xml.whole(source), set(codes_of(shown))))
        units, write = [s.unit for s in segments], partial(_write, xml, element, segments)
        yield Block(*xml.outer(element), units, write, structure)


def _comment(text: str) -> str:
    return f"<!-- {re.sub('-(?=-)', '- ', text)} -->"


class _Pair:
    """A unit, which changes as `msgmerge` would change a PO file's. See `keyed.Pair`."""

    obsolete = False

    def __init__(self, xml: LocatedXml, element: Any) -> None:
        self.xml, self.element, self.place = xml, element, f"line {element.sourceline}"
        self.translation = " ".join(map(plain_text, self._find("segment", "target"))).strip()
        # Codes count by their ids, since each tool spells them in its own way.
        sources = self._find("segment", "source")
        words = " ".join(text_of(_parts(xml, source)) for source in sources).split()
        codes = (code for source in sources for code in source.iterdescendants("{*}*"))
        self.source = " ".join(words + [f"<{name_of(c)} {c.get('id', '')}>" for c in codes])

    def _find(self, group: str, name: str) -> list[Any]:
        """The unit's elements of that name, which XLIFF 2 has inside a `group`."""
        paths = f"{{*}}{name}", f"{{*}}{group}/{{*}}{name}"
        return [found for path in paths for found in self.element.iterfind(path)]

    def notes(self) -> list[Any]:
        return [n for n in self._find("notes", "note") if not plain_text(n).startswith(REVIEW)]

    def refreshed(self, new: Self) -> str:
        xml, element, changes = self.xml, self.element, list[Change]()
        if (identifier := new.element.get("id")) and identifier != element.get("id"):
            tag = with_attribute(xml.tags(element)[0], "id", escape(identifier))
            changes.append((*xml.spans[element][:2], tag))
        places = "{*}context-group[@purpose='location']"
        ours, theirs = element.findall(places), new.element.findall(places)
        if ours and theirs and list(map(plain_text, ours)) != list(map(plain_text, theirs)):
            text = _indented(xml, ours[0], "").join(map(new.xml.whole, theirs))
            changes += ((*xml.outer(old), text if old is ours[0] else "") for old in ours)
        return spliced(xml.text, changes, *xml.outer(element))

    def renewed(self, new: Self, is_personal: bool) -> str:
        given = set(map(plain_text, new.notes()))
        notes = "".join(self.xml.whole(n) for n in self.notes() if plain_text(n) not in given)
        changes = [_note_change(new.xml, new.element, notes)] if notes else []
        text = spliced(new.xml.text, changes, *new.xml.outer(new.element))
        if not (is_personal and self.translation):
            return text
        earlier = _comment(f"Translation of an earlier source: {self.translation}")
        return earlier + _indented(self.xml, self.element, text)

    def retired(self, is_personal: bool) -> str:
        """XLIFF has no obsolete units, so a person's translation and any notes become a comment."""
        texts = list(filter(None, [self.translation, *map(plain_text, self.notes())]))
        if not (texts if is_personal else self.notes()):
            return ""
        return _comment(f"Obsolete unit {self.element.get('id')}: {' | '.join(texts)}")


def _nodes(xml: LocatedXml, parent: Any) -> list[Node]:
    nodes, seen = [], Counter[Any]()
    for element in parent.iterchildren(*(f"{{*}}{name}" for name in _UNITS + _GROUPS)):
        name, span = name_of(element), xml.spans[element]
        key = name, element.get("id") or element.get("original") or element.get("resname")
        key = (name, None) if name == "file" and len(parent) == 1 else key
        seen[key] += 1
        nodes.append(node := Node((key, seen[key]), span.start, span.end))
        if name in _GROUPS:
            node.children = _nodes(xml, element)
            node.inside = span.content_end if span.content_end < span.end else None
        else:
            node.pair = _Pair(xml, element)
            node.empty = not node.pair.translation
    return nodes


def tree(text: str, job: Job) -> Node:
    """The file's groups and units, by their ids."""
    xml = job.parsed(text, _parse)
    return Node(None, 0, len(text), _nodes(xml, xml.root))
