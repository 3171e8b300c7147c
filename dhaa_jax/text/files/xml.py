"""Parsing XML from anybody: nothing outside the data is read, and no entity is expanded."""

import re
from collections.abc import Collection, Iterator
from io import BytesIO
from itertools import chain
from typing import IO, Any, NamedTuple

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.files.reading import MAX_LINE, MAX_NESTING, ReadError, decode, find_encoding

XML = "{http://www.w3.org/XML/1998/namespace}"
_CHUNK = 2**16
_DECLARATION = re.compile(r"""\A(\s*<\?xml[^>]*encoding\s*=\s*["'])([\w.-]+)""")
_ATTRIBUTE = re.compile(r"""\s([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")
_TAG = re.compile(
    r"""<!--.*?--> | <!\[CDATA\[.*?]]> | <\?.*?\?> | <!(?:[^<>"']|"[^"]*"|'[^']*')*+
    | (?P<end></[^>]*>) | (?P<start><(?:[^>"']++|"[^"]*"|'[^']*')*+>)""",
    re.DOTALL | re.VERBOSE,
)


def name_of(element: Any) -> str:
    """An element's name without its namespace. A comment's name is empty."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def inherited(element: Any, attribute: str) -> str | None:
    """The value of an attribute on an element, or else on its nearest ancestor that has it."""
    while element is not None and not element.get(attribute):
        element = element.getparent()
    return None if element is None else str(element.get(attribute))


def _ended_elements(
    stream: IO[bytes], name: str, encoding: str | None, root: str | None
) -> Iterator[Any]:
    """Yield each element once it is complete, and None after each chunk."""
    from lxml import etree  # slow to import

    parser = etree.XMLPullParser(
        ("start", "end"), resolve_entities=False, no_network=True, encoding=encoding and "utf-8"
    )
    chunks, depth = _chunks(stream, encoding), 0
    for chunk in chain(chunks, [b""]):
        failure = None
        try:
            parser.feed(chunk) if chunk else parser.close()
        except etree.XMLSyntaxError:
            # It is raised below, since the elements before it may show a plainer fault.
            failure = _syntax_error(parser, name)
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


def declared_encoding(data: bytes) -> str | None:
    """The encoding that an XML declaration names, if Python knows it."""
    return find_encoding(_DECLARATION.pattern, data[:200])


def declare_utf8(text: str) -> str:
    """An XML text whose declaration, if it names an encoding, names UTF-8."""
    found = _DECLARATION.match(text)
    if not found or found[2].lower() == "utf-8":
        return text
    return f"{found[1]}UTF-8{text[found.end() :]}"


def escape(text: str) -> str:
    """Spell text for an element's content."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def with_attribute(tag: str, name: str, value: str) -> str:
    """A start tag in which an attribute has a new value, which `escape` has spelled."""
    value = value.replace('"', "&quot;")
    for found in _ATTRIBUTE.finditer(tag):
        if found[1] == name:
            return f'{tag[: found.start(2)]}"{value}"{tag[found.end() :]}'
    end = len(tag.rstrip("/> \t\n"))
    return f'{tag[:end]} {name}="{value}"{tag[end:]}'


class Span(NamedTuple):
    """The offsets of an element, and of its content. `<a/>` has its content at its `end`."""

    start: int
    content_start: int
    content_end: int
    end: int


class LocatedXml:
    """A parsed text with the offsets of its elements, so that it can be edited in place."""

    def __init__(self, text: str, name: str, root: str | None, most_tags: int) -> None:
        if text.count("<") - text.count("</") > most_tags:
            raise DhaaError(f"{name}: over the limit of {most_tags:,} tags")
        self.text = text
        self.spans: dict[Any, Span] = {}
        skipped = len(text) - len(text.lstrip())  # People leave a blank line above the declaration.
        ended = _ended_elements(BytesIO(text[skipped:].encode()), name, "utf-8", root)
        # The text is well-formed by now, so a pattern can find the tags that lxml has read.
        elements = iter([element for element in ended if element is not None])
        opened: list[re.Match[str]] = []
        for tag in _TAG.finditer(text):
            if tag["start"] and not tag[0].endswith("/>"):
                opened.append(tag)
            elif tag["start"]:
                self.spans[next(elements)] = Span(*tag.span(), tag.end(), tag.end())
            elif tag["end"]:
                self.spans[next(elements)] = Span(*opened.pop().span(), *tag.span())
        self.root = next(reversed(self.spans))

    def whole(self, node: Any) -> str:
        """The text of an element, a comment or an entity reference."""
        if node not in self.spans:
            from lxml import etree

            return str(etree.tostring(node, encoding="unicode", with_tail=False))
        return self.text[slice(*self.outer(node))]

    def content(self, element: Any) -> str:
        """The text between an element's tags."""
        return self.text[self.spans[element].content_start : self.spans[element].content_end]

    def tags(self, element: Any) -> tuple[str, str]:
        """An element's start tag and end tag. Those of `<a/>` are `<a>` and `</a>`."""
        span = self.spans[element]
        start_tag = self.text[span.start : span.content_start]
        if end_tag := self.text[span.content_end : span.end]:
            return start_tag, end_tag
        return f"{start_tag[:-2]}>", f"</{self.prefix(element)}{name_of(element)}>"

    def outer(self, element: Any) -> tuple[int, int]:
        """Where an element starts and ends, with its tags."""
        return self.spans[element].start, self.spans[element].end

    def prefix(self, element: Any) -> str:
        """An element's namespace prefix, with its colon."""
        return f"{element.prefix}:" if element.prefix else ""
