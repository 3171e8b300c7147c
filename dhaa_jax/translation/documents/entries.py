"""The entries of a catalogue as a lock knows them: by hashes of their keys, texts and comments.

An item of a list has no key, so it is recorded under the key of its list. In the keys of what the
item holds, the item's hash stands for its index.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from dhaa_jax.translation.documents.inline import Parts, literal
from dhaa_jax.translation.documents.job import spliced
from dhaa_jax.translation.documents.keyed import Node, Path, walk
from dhaa_jax.translation.documents.lock import NONE, Record, digest, features, sketch
from dhaa_jax.translation.documents.matching import Item, Trace

_COMMENT = re.compile(r"(?m)(?:^|\s)[#!].*|<!--(?s:.)*?-->")


def is_list(node: Node) -> bool:
    """Whether a node is a list that has items."""
    return bool(node.children and all(isinstance(child.key, int) for child in node.children))


def leaves(node: Node) -> list[Node]:
    """The messages in a group, or the node itself if it is one."""
    return [n for n in (node, *(n for _, n in walk(node))) if n.block or n.pair]


def parts_of(node: Node, translation: bool = False) -> Parts:
    """The text of a message, or of all those in a group."""
    if node.pair:
        return [node.pair.translation if translation else node.pair.source]
    if node.block:
        return node.block.units[0].parts
    blocks = [leaf.block for leaf in leaves(node) if leaf.block]
    return [part for block in blocks for part in (*block.units[0].parts, "\n")][:-1]


def hash_of(node: Node, translation: bool = False) -> str:
    """The hash of a node's text; in a bilingual file, of its source or its `translation`."""
    return digest(literal(parts_of(node, translation)))


def sketch_of(node: Node) -> str:
    """The sketch by which an item of a list is recognised after a correction."""
    return sketch(literal(parts_of(node)))


def is_personal(node: Node, record: Record | None) -> bool:
    """Whether a message of an output holds a person's work."""
    return not record or record.is_personal(hash_of(node, translation=True))


def comments_hash(text: str, node: Node) -> str:
    """The hash of the comments that belong to a message."""
    if not node.block:
        return NONE
    found = _COMMENT.findall(text[node.start : node.block.start] + text[node.block.end : node.end])
    return digest(*map(str.strip, found)) if found else NONE


def group_comments(text: str, node: Node) -> str:
    """The comments in a group that belong to none of its messages."""
    rest = spliced(text, ((n.start, n.end, "") for n in leaves(node)), node.start, node.end)
    return "\n".join(map(str.strip, _COMMENT.findall(rest))) if node.children else ""


def item_names(node: Node) -> Iterator[str]:
    """What stands for each item of a list in the keys of what the item holds."""
    seen = Counter[str]()
    for child in node.children or ():
        seen[hash := hash_of(child)] += 1
        yield f"{hash}.{seen[hash]}"


def place_of(node: Node) -> str:
    """Where a reviewer finds a message."""
    return node.block.units[0].place if node.block else node.pair.place if node.pair else ""


class History:
    """Finds the records of an output's entries. A `name` is the keys that lead to one."""

    def __init__(self, records: list[Record]) -> None:
        self._records = defaultdict[str, list[Record]](list)
        for record in records:
            self._records[record.key].append(record)

    def of_list(self, name: Path) -> list[Record]:
        """The records of a list's items."""
        return self._records.get(digest(*name, "[]"), [])

    def record(self, name: Path, old: Node) -> Record | None:
        """A message's record. After a merge in git there may be two, of which one fits."""
        found = self._records.get(digest(*name), [])
        fitting = [record for record in found[1:] if record.output == hash_of(old, True)]
        return next(iter(fitting or found), None)

    def messages(self, node: Node, name: Path) -> Iterator[tuple[Node, Record | None]]:
        """Yield the messages in a part of the output, with their records."""
        if is_list(node):
            records, children = self.of_list(name), node.children or []
            found = {j: records[i] for i, j in self.trace(records, children).found.items()}
            for j, child in enumerate(children):
                yield from self.in_item(child, name, found.get(j))
        elif node.children is not None:
            for child in node.children:
                yield from self.messages(child, (*name, child.key))
        elif node.block or node.pair:
            yield node, self.record(name, node)

    def in_item(
        self, node: Node, name: Path, record: Record | None
    ) -> Iterator[tuple[Node, Record | None]]:
        """Yield the messages in an item that has that record, in the list of that name."""
        if node.block:
            yield node, record
        else:
            yield from self.messages(node, (*name, record and record.frame))

    def trace(self, records: list[Record], children: list[Node]) -> Trace:
        """Match a list's records with its items."""
        key = records[0].key if records else ""
        now = [Item(key, hash_of(child), NONE, features(sketch_of(child))) for child in children]
        return Trace([Item.of(record)._replace(frame=NONE) for record in records], now)
