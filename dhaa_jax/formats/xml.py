"""Parsing XML from anybody: nothing outside the data is read, and no entity is expanded."""

from collections import deque
from collections.abc import Collection, Iterator
from itertools import chain
from typing import IO, Any

from lxml import etree

from dhaa_jax.errors import DhaaError
from dhaa_jax.formats.files import MAX_LINE, MAX_NESTING, ReadError, decode

XML = "{http://www.w3.org/XML/1998/namespace}"
_CHUNK = 2**16


def name_of(element: Any) -> str:
    """An element's name without its namespace. A comment's name is empty."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def sibling_tag(element: Any, name: str) -> str:
    """The tag of an element called `name` in the same namespace as `element`."""
    return str(element.tag[: element.tag.find("}") + 1] + name)


def serialised(root: Any) -> bytes:
    """The whole document of a root element, in UTF-8."""
    tree = root.getroottree()
    alone = tree.docinfo.standalone or None
    return bytes(etree.tostring(tree, encoding="UTF-8", xml_declaration=True, standalone=alone))


def inherited(element: Any, attribute: str) -> str | None:
    """The value of an attribute on an element, or else on its nearest ancestor that has it."""
    while element is not None and not element.get(attribute):
        element = element.getparent()
    return None if element is None else str(element.get(attribute))


def _ended_elements(
    stream: IO[bytes], name: str, encoding: str | None, root: str | None
) -> Iterator[Any]:
    """Yield each element once it is complete, and None after each chunk."""
    parser = etree.XMLPullParser(
        ("start", "end"), resolve_entities=False, no_network=True, encoding=encoding and "utf-8"
    )
    chunks, depth = _chunks(stream, encoding), 0
    for chunk in chain(chunks, [b""]):
        failure = None
        try:
            parser.feed(chunk) if chunk else parser.close()
        except etree.XMLSyntaxError:
            failure = _syntax_error(parser, name)  # What came before it may have a plainer fault.
        for event, element in parser.read_events():
            if depth == 0:
                _check_root(element, name, root)
            if (depth := depth + (1 if event == "start" else -1)) > MAX_NESTING:
                raise DhaaError(f"{name}: nested past the limit of {MAX_NESTING} levels")
            if event == "end":
                yield element
        if failure or parser.feed_error_log.filter_from_fatals():
            raise failure or _syntax_error(parser, name)
        yield None


def _syntax_error(parser: Any, name: str) -> DhaaError:
    if not (errors := parser.feed_error_log.filter_from_errors()):
        return DhaaError(f"{name}: bad XML: it is empty")
    problem = f"{name}, line {errors[0].line}: bad XML: {errors[0].message.strip()}"
    if "ENCODING" in errors[0].type_name:
        return ReadError(f"{problem}; ", "name the file's encoding with --encoding")
    return DhaaError(problem)


def _check_root(element: Any, name: str, expected: str | None) -> None:
    declarations = element.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise DhaaError(f"{name}: XML entity declarations are not accepted")
    if expected and (found := name_of(element)) != expected:
        raise DhaaError(f"{name}: not {expected.upper()}: the root element is <{found}>")


def _chunks(stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
    if encoding is None:
        return iter(lambda: stream.read(_CHUNK), b"")
    text = decode(stream, encoding)
    return iter(lambda: text.read(_CHUNK).encode(errors="surrogateescape"), b"")


def parse_xml(stream: IO[bytes], name: str, encoding: str | None, root: str | None = None) -> Any:
    """The root element, which must be called `root` if that is given.

    Without an `encoding`, the file's declaration gives it.
    """
    elements = _ended_elements(stream, name, encoding, root)
    return deque((element for element in elements if element is not None), maxlen=1)[0]


def stream_elements(
    stream: IO[bytes], name: str, encoding: str | None, root: str, names: Collection[str]
) -> Iterator[Any]:
    """Yield each element with one of the `names`, and then free it, so that memory is bounded."""
    unused = 0
    for element in _ended_elements(stream, name, encoding, root):
        if element is None:
            if (unused := unused + _CHUNK) > MAX_LINE + _CHUNK:
                raise DhaaError(f"{name}: a unit is over the limit of {MAX_LINE:,} bytes")
        elif name_of(element) in names:
            yield element
            unused = 0
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]
