"""JSON message files, including Flutter's ARB and browser extensions' messages."""

import json
import re

from dhaa_jax.text.files.reading import MAX_NESTING
from dhaa_jax.translation.documents.job import Job
from dhaa_jax.translation.documents.keyed import Node, set_constant
from dhaa_jax.translation.documents.messages import is_setting, message_block

_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}\[\]]|[^\s{}\[\],]+')
_LOCALE = re.compile(r'"@@locale"\s*:\s*"([\w-]*)"')
_NOTE_KEY = re.compile(r"^(?:[@$]|//|_+comment)|___DESCRIPTION$")
_SURROGATE = re.compile("[\ud800-\udfff]")
# A browser extension's, or FormatJS's, message is an object whose other keys are for translators.
_MESSAGE_KEYS = {"message", "defaultMessage", "string"}
_NOTE_KEYS = {"description", "placeholders", "id", "comment", "context", "developer_comment"}


def prepare(text: str, job: Job) -> str:
    """Make an ARB file's `@@locale` the target's."""
    return job.with_target(text, _LOCALE.search(text), "_")


def _add_messages(node: Node, path: str, wanted: bool, text: str, starts: dict[int, int]) -> None:
    """Give each string its block. Those under a key such as `@meta` or `$schema` are skipped.

    `starts` has the offset at which each value starts, by the offset at which it ends.
    """
    keys = {child.key for child in node.children or ()}
    annotated = path and keys & _MESSAGE_KEYS and keys <= _MESSAGE_KEYS | _NOTE_KEYS
    for child in node.children or ():
        name = str(child.key)
        place = f"{path}[{name}]" if isinstance(child.key, int) else f"{path}.{name}".lstrip(".")
        note = _NOTE_KEY.search(name) or (annotated and name in _NOTE_KEYS)
        if child.children is not None:
            _add_messages(child, place[-200:], wanted and not note, text, starts)
        elif (raw := text[starts[child.end] : child.end]).startswith('"'):
            value = json.loads(raw)
            child.empty = not value
            translate = wanted and not (note or is_setting(name, value) or _SURROGATE.search(value))
            span = starts[child.end], child.end
            child.block = message_block(place, span, value, wanted=translate)
        else:
            child.empty = raw == "null"
            set_constant(child, place, text, starts[child.end], child.end)


def _cause(text: str, error: json.JSONDecodeError) -> str:
    """What is wrong with a file, for the slips that people make by hand."""
    before, after = text[: error.pos].rstrip()[-1:], text[error.pos :].lstrip()
    if not before + after:
        return "the file is empty"
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove this one"
    if re.match(r",\s*[\]}]", before + after[:200]) or "trailing comma" in error.msg:
        return "no comma may follow the last entry; remove it"
    if after.startswith("'") or (after[:1].isalpha() and "property name" in error.msg):
        return "keys and texts need double quotes"
    if "',' delimiter" in error.msg and after:
        return "a comma is missing, or a quote inside a text is not escaped"
    return error.msg if after else "it ends too early, so it may be cut off"


def tree(text: str, job: Job) -> Node:
    """The file's objects, arrays and values."""
    top = Node(None, 0, len(text), [])
    opened, key, starts = [top], None, {}
    try:
        json.loads(text, parse_int=str, object_pairs_hook=lambda _: None)
    except json.JSONDecodeError as error:
        raise job.error(f"bad JSON: {_cause(text, error)}", error.lineno) from None
    except RecursionError:
        raise job.too_deep() from None
    for token in job.limited(_TOKEN.finditer(text)):
        siblings = opened[-1].children
        assert siblings is not None
        if token[2]:
            key = token
        elif token[0] in "]}":
            opened.pop().end = token.end()
        else:
            name = json.loads(key[1]) if key else len(siblings)
            siblings.append(node := Node(name, (key or token).start(), token.end()))
            key, starts[token.end()] = None, token.start()
            if token[0] in "[{":
                node.children, node.separator = [], ","
                opened.append(node)
                if len(opened) > MAX_NESTING + 1:
                    raise job.too_deep()
    [root] = top.children or []
    _add_messages(root, "", True, text, starts)
    return root
