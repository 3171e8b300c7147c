"""YAML message files, as Rails, Symfony and Hugo have them. Only string values are rewritten."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import yaml

from dhaa_jax.text.files.reading import MAX_NESTING
from dhaa_jax.text.languages import known_language
from dhaa_jax.translation.documents.job import Job, spliced
from dhaa_jax.translation.documents.keyed import Node, set_constant, with_comments
from dhaa_jax.translation.documents.messages import is_setting, message_block, quoted

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_RESOLVER = yaml.resolver.Resolver()
_STRING, _NULL = "tag:yaml.org,2002:str", "tag:yaml.org,2002:null"
_END_EVENTS = yaml.MappingEndEvent, yaml.SequenceEndEvent
_COMMENT = re.compile(r"[ \t]*#.*")
_TRAILING_COMMENT = re.compile(r"(?:[ \t]+#.*)?")
_ANCHOR_AND_TAG = re.compile(r"(?:[&!]\S*\s+)*")
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_NOT_PLAIN = re.compile(r"""^[\s!&*#|>%@`'"\[\]{},?:=<-]|[\s:]$|: | #""")
_SYMBOL = re.compile(r":[\w.]+")  # Ruby's, which refers to another key


def _tag(plain: str) -> str:
    return str(_RESOLVER.resolve(yaml.ScalarNode, plain, (True, False)))


def _spell(raw: str, style: str, in_flow: bool, value: str) -> str:
    """Write a string in the style of the source's `raw`, or in double quotes if that cannot be."""
    if style in ("|", ">") and (header := re.match(r"([|>][+-]?(?: .*)?\n+)( +)", raw)):
        body = value.strip("\n")
        if not _UNPRINTABLE.search(body.replace("\n", "")) and not body[:1].isspace():
            if style == ">":  # A line end between unindented lines is written as a blank line.
                body = re.sub(r"(?m)^(\S.*\n+)(?=\S)", "\\1\n", body)
            return header[1] + re.sub(r"(?m)^(?=.)", header[2], body)
    if not _UNPRINTABLE.search(value):
        if style == "'":
            return "'" + value.replace("'", "''") + "'"
        unsafe = _NOT_PLAIN.search(value) or (in_flow and re.search(r"[,\[\]{}:?]", value))
        if not style and not unsafe and _tag(value) == _STRING:
            return value
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted(value))


class _Parser:
    """Builds the tree of entries from PyYAML's events, which have offsets."""

    def __init__(self, text: str, job: Job) -> None:
        self._text, self._job = text, job
        self._events: Iterator[Any] = job.limited(yaml.parse(text, _LOADER))

    def documents(self) -> Iterator[Node]:
        """Yield the root of each document in the text."""
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, (), False)

    def _scalar(self, event: Any, path: tuple[Any, ...], in_flow: bool) -> Node:
        start, end = event.start_mark.index, event.end_mark.index
        end = start + len(self._text[start:end].rstrip())
        node, place = Node(None, start, end), ".".join(map(str, path))[-200:]
        if end > start:
            set_constant(node, place, self._text, start, end)
        if isinstance(event, yaml.AliasEvent):
            return node
        tag = _STRING if event.style else _tag(event.value)
        node.empty = tag == _NULL or not event.value
        if tag == _STRING and event.tag in (None, "!", _STRING):
            start = _ANCHOR_AND_TAG.match(self._text, start, end).end()  # type: ignore[union-attr]
            name = next((key for key in reversed(path) if isinstance(key, str)), "")
            wanted = not (is_setting(name, event.value) or _SYMBOL.fullmatch(event.value))
            spell = partial(_spell, self._text[start:end], event.style, in_flow)
            node.is_constant = False
            node.block = message_block(place, (start, end), event.value, spell, wanted)
        return node

    def _node(self, event: Any, path: tuple[Any, ...], in_flow: bool) -> Node:
        if len(path) > MAX_NESTING:
            raise self._job.too_deep()
        if not hasattr(event, "flow_style"):  # It begins no mapping or sequence.
            return self._scalar(event, path, in_flow)
        text, flow, children = self._text, bool(event.flow_style), list[Node]()
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        floor = event.start_mark.index if path else 0
        while type(first := next(self._events)) not in _END_EVENTS:
            start = first.start_mark.index
            if is_mapping:
                self._node(first, (*path, "?"), flow)
                key, first = getattr(first, "value", len(children)), next(self._events)
            else:
                key, start = len(children), start if flow else text.rfind("-", floor, start)
            child = self._node(first, (*path, key), flow)
            child.key, child.start = key, start
            if not flow:
                child.start = with_comments(text, start, floor, _COMMENT)
                child.end = _TRAILING_COMMENT.match(text, child.end).end()  # type: ignore[union-attr]
            children.append(child)
            floor = child.end
        end = first.end_mark.index if flow else floor
        return Node(None, event.start_mark.index, end, children, separator="," if flow else "")


def _documents(text: str, job: Job) -> list[Node]:
    try:
        return list(_Parser(text, job).documents())
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise job.error(f"bad YAML: {cause}", mark and mark.line + 1) from None


def _language_key(root: Node) -> Node | None:
    """The one key at the top of a file, if it names a language, as in Rails."""
    if not root.children or len(root.children) > 1:
        return None
    [only] = root.children
    is_group = only.children is not None or only.empty
    return only if is_group and known_language(str(only.key)) else None


def prepare(text: str, job: Job) -> str:
    """Make a language key at the top of the file the target's."""
    changes = []
    for entry in filter(None, map(_language_key, _documents(text, job))):
        key = str(entry.key)
        spelling = re.compile(rf"""(?m)^[ {{]*["']?({re.escape(key)})["']? *:""")
        found = spelling.search(text, entry.start)
        if found and (tag := job.retarget(key, "_" if "_" in key else "-")) != key:
            # Without quotes, YAML reads Norwegian's `no` as false.
            needs_quotes = _tag(tag) != _STRING and text[found.end(1)] not in "\"'"
            changes.append((*found.span(1), quoted(tag) if needs_quotes else tag))
    return spliced(text, changes)


def tree(text: str, job: Job) -> Node:
    """The file's mappings, sequences and values. A language key matches any other."""
    documents = _documents(text, job)
    for number, root in enumerate(documents):
        root.key = number
        if entry := _language_key(root):
            entry.key = None
    if len(documents) == 1 and documents[0].children is not None:
        return documents[0]
    several = documents if len(documents) > 1 else []
    return Node(None, 0, len(text), several, inside=None if documents else len(text.rstrip()))
