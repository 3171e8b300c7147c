"""Updating a catalogue: merging in its source, translating what is new, and the account of it."""

import re
from collections.abc import Hashable

from dhaa_jax.errors import DhaaError
from dhaa_jax.translation.documents import entries
from dhaa_jax.translation.documents.entries import hash_of, leaves, parts_of, place_of
from dhaa_jax.translation.documents.formats import Document
from dhaa_jax.translation.documents.inline import literal
from dhaa_jax.translation.documents.job import Block, Job, Unit
from dhaa_jax.translation.documents.keyed import Node, Path, walk
from dhaa_jax.translation.documents.keyed_merge import Merge
from dhaa_jax.translation.documents.lock import NONE, Record
from dhaa_jax.translation.documents.matching import new_state
from dhaa_jax.translation.documents.rewriting import rewrite

_EMPTY_CATALOGUE = re.compile(r"[\s{}\[\]]|<\?.*?\?>|</?resources\b[^<>]*>|^---")
_PROSE = re.compile(r"\s*[^\s=:#!]+ +[^\s=:]")  # which Java would read as a key and its value


def _is_worth_keeping(source: Document, output: Document, has_lock: bool) -> bool:
    """Whether an output is neither empty nor a copy of the source. Refuse what is no catalogue."""
    new, old = source.tree(source.text), output.tree(output.text)
    no_catalogue = output.job.error("it holds no messages with keys, so it is left alone")
    if not old.children and old.inside is None:
        if _EMPTY_CATALOGUE.sub("", output.text):
            raise no_catalogue
        return False
    if new.children and old.children and entries.is_list(new) != entries.is_list(old):
        raise output.job.error("it does not have its source's layout, so it is left alone")
    is_unrelated = not {n.key for n in new.children or ()} & {n.key for n in old.children or ()}
    if source.job.format == "properties" and is_unrelated and _PROSE.match(output.text):
        raise no_catalogue
    is_copy = output.text == source.text and sum(not n.is_constant for n in leaves(old)) > 1
    return has_lock or output.format.bilingual or not is_copy


def _merged_blocks(output: Document, merge: Merge) -> list[Block]:
    """The blocks of a merged text, which must have each entry where the merge meant it to be."""
    try:
        blocks, nodes = output.read(merge.text), dict(walk(output.tree(merge.text)))
    except DhaaError:
        blocks, nodes = [], {}
    if any(entry.address.path not in nodes for entry in merge.found.entries):
        raise output.job.error("its layout differs too much from the source's for it to be updated")
    return blocks


def update_catalogue(
    source: Document, output: Document | None, records: list[Record]
) -> tuple[bytes, list[Record]]:
    """The new content of an output, and the records of its lock."""
    if output and not _is_worth_keeping(source, output, bool(records)):
        output = None
    job, document, merge = source.job, output or source, Merge(source, output, records)
    blocks = _merged_blocks(output, merge) if output else source.read(merge.text)
    units: dict[Hashable, Unit] = {}
    if not document.format.bilingual:  # Only the merge knows which values are translations.
        for [unit] in (block.units for block in blocks):
            if output and unit.key in units and units[unit.key].status == "new":
                units[unit.key].status = "kept"  # This later entry with the same key hides it.
            if unit.status == "new" and unit.key not in merge.found.wanted:
                unit.status = "kept"
            units[unit.key] = unit
    text = rewrite(document, merge.text, blocks, job).text
    nodes, records = dict(walk(document.tree(text))), []
    for at, new, state, flags in merge.found.entries:
        if not (node := nodes.get(at.path)):
            continue
        state = state or new_state([units[at.path]] if at.path in units else [])
        letters = entries.sketch_of(node) if isinstance(node.key, int) else NONE
        if isinstance(new, str):
            records.append(Record(at.key, new, hash_of(node), state, NONE, letters))
            continue
        is_object = at.is_item and not new.block
        frame = str(at.name[-1]) if is_object else entries.comments_hash(source.text, new)
        records.append(Record(at.key, hash_of(new), hash_of(node, True), state, frame, letters))
        if flags:
            job.flag(place_of(node), flags, parts_of(new), parts_of(node))
    if output:
        _flag_losses(job, merge, source.text, output.text, nodes)
    return document.encode(text), records


def _flag_losses(job: Job, merge: Merge, source: str, output: str, nodes: dict[Path, Node]) -> None:
    """Flag what could not be merged, and each text or comment of a person's that has left."""
    for new, old in merge.found.misshapen:
        place = place_of(leaves(old)[0]) if leaves(old) else str(old.key)
        job.flag(place, ["outdated"], parts_of(new), parts_of(old))
    for old in merge.found.dropped:  # The lock does not tell who wrote a group's comments.
        if (comments := entries.group_comments(output, old)) and comments not in source:
            job.flag(str(old.key), ["removed"], [], [], comments)
    for old, record, path in merge.found.left:
        has_own_comments = entries.comments_hash(output, old) not in (NONE, record and record.frame)
        if (old in merge.moved and not has_own_comments) or (old.pair and old.pair.obsolete):
            continue
        job.counts["removed"] += not (path or old in merge.moved or old.is_constant)
        if has_own_comments:
            earlier = output[old.start : old.end]
        elif not old.empty and entries.is_personal(old, record):
            earlier = literal(parts_of(old, translation=True))
        else:
            continue
        wanted = parts_of(merge.found.wanted[path]) if path in merge.found.wanted else []
        result = parts_of(nodes[path], translation=True) if path in nodes else []
        job.flag(
            place_of(old), ["removed" if path is None else "replaced"], wanted, result, earlier
        )
