"""XML that holds translation units, read as a stream."""

import re
from collections.abc import Iterator, Mapping
from typing import IO, Any, TypeAlias

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser, ParseError

from dhaa_jax.errors import DhaaError
from dhaa_jax.formats.files import MAX_LINE, MAX_NESTING, decode

Record: TypeAlias = tuple[str, Mapping[str, Any]]

_CHUNK = 2**16
_WRAP = re.compile(r"[ \t]*\n[ \t\n]*")
# Elements that hold a format's own markup; and those for a code with no partner, such as a break.
_CODES = {"bpt", "ept", "it", "ph", "ut"}
_ALONE = {"ph", "ut", "x"}
_BLOCK = re.compile(r"<?/?(?:br|p|div|li|t[dh])\b", re.IGNORECASE)
_SHORTCUT = re.compile(r"</?[a-z]{1,2}\d+(/?)>")  # OmegaT's codes
_GAP = "\0"  # which XML cannot hold
_BETWEEN_WORDS = re.compile(r"(?<=[\w.,;:!?])\0+(?=[\w¿¡])")


class Units:
    """A parser's target. A subclass names its `root`, and fills `ready` from the elements."""

    root = ""

    def __init__(self, name: str) -> None:
        self.name = name
        self.ready: list[Record] = []
        self.count = 0
        self.open: list[str] = []
        self._text: list[str] = []

    def opened(self, tag: str, attributes: dict[str, str]) -> None:
        """An element begins."""

    def closed(self, tag: str) -> None:
        """An element ends."""

    def clear_text(self) -> None:
        """A segment begins."""
        self._text = []

    def text(self) -> str:
        """All since then, without formatting codes. Words that a code parted stay apart."""
        text = _SHORTCUT.sub(lambda code: _GAP * len(code[1]), "".join(self._text))
        return _WRAP.sub(" ", _BETWEEN_WORDS.sub(" ", text).replace(_GAP, ""))

    def emit(self, record: Mapping[str, Any]) -> None:
        """A unit is complete."""
        self.count += 1
        self.ready.append((f"{self.name}, unit {self.count}", record))

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        """For the parser."""
        tag = tag.rpartition("}")[2]
        if not self.open and tag != self.root:
            raise DhaaError(f"{self.name}: not {self.root.upper()}: the root element is <{tag}>")
        self.open.append(tag)
        if len(self.open) > MAX_NESTING:
            raise DhaaError(f"{self.name}: nested past the limit of {MAX_NESTING} levels")
        if tag in _ALONE:
            self._text.append(_GAP)
        self.opened(tag, attributes)

    def data(self, text: str) -> None:
        """For the parser."""
        if _CODES.isdisjoint(self.open):
            self._text.append(text)
        elif _BLOCK.match(text):
            self._text.append(_GAP)

    def end(self, _: str) -> None:
        """For the parser."""
        self.closed(self.open.pop())


def read_units(units: Units, stream: IO[bytes], encoding: str) -> Iterator[Record]:
    """Each unit as {language: text}. The XML declaration gives the encoding."""
    parser, name = DefusedXMLParser(target=units), units.name
    source: IO[Any] = stream if encoding == "utf-8" else decode(stream, encoding)
    pending = 0
    try:
        while chunk := source.read(_CHUNK):
            parser.feed(chunk)
            pending = 0 if units.ready else pending + len(chunk)
            if pending > MAX_LINE:
                raise DhaaError(
                    f"{name}, unit {units.count + 1}: over the limit of {MAX_LINE:,} characters"
                )
            yield from units.ready
            units.ready.clear()
        parser.close()
        yield from units.ready
    except DhaaError:
        raise
    except DefusedXmlException:
        raise DhaaError(f"{name}: XML entity declarations are not accepted") from None
    except (ParseError, ValueError, LookupError) as error:
        hint = "if the file is not in the encoding that it declares, give --encoding"
        raise DhaaError(f"{name}: bad XML: {error}; {hint}") from None
