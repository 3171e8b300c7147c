"""Cutting prose into pieces that can be moved whole: a block with its markup, or markup alone."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dhaa_jax.translation.documents.inline import Parts, literal, text_of
from dhaa_jax.translation.documents.job import Block
from dhaa_jax.translation.documents.lock import NONE, Record, State, digest, sketch

TEXT, MARKUP = "text", "markup"
_START_TAG = re.compile(r"<([A-Za-z][\w:-]*)(?:\s[^<>]*)?>\s*\Z")
_TAG_OR_TEXT = re.compile(r"<[^<>]*>|<|[^<\s](?:[^<]*[^<\s])?")
_LINES = re.compile(r"(?m)(?:^[ \t]+)?\S.*(?:\n[ \t]*\S.*)*")
_PARAGRAPH = re.compile(r"<\w+:p(?: [^<>]*)?>(?:<(\w+):pPr\b(?:(?!:p[ >]).)*)?\Z", re.DOTALL)
_PARAGRAPH_END = re.compile(r"</\w+:p>")
_NUMBER = re.compile(r"[ \t]*\d+(?:\n|[.)](?= ))|")  # of a cue, or of a list's item
_ANCHOR = re.compile(r'<a id="[^"]*"></a>| \{#[^{}]*\}$')
_LONGEST_FRAME = 4000


class Piece(NamedTuple):
    """A stretch of a document. Its text is its first five fields, joined.

    `before` and `after` are the markup that belongs to the `body`, and are called its frame.
    """

    space: str
    number: str
    before: str
    body: str
    after: str
    start: int
    format: str
    block: Block | None = None

    @property
    def kind(self) -> str:
        """Whether it is `text` or `markup`, which includes code."""
        return TEXT if self.block else MARKUP

    @property
    def parts(self) -> Parts:
        """Its units' text and codes."""
        units = dict.fromkeys(self.block.units) if self.block else ()
        return [part for unit in units for part in (*unit.parts, " ")][:-1]

    @property
    def framed(self) -> str:
        """Its body, with the markup around it."""
        return self.before + self.body + self.after

    @property
    def words(self) -> str:
        """What a person reads in it. A line or a cue may hold only a part of its unit."""
        if not self.block:
            return ""
        return (
            text_of(self.parts) if self.format in ("docx", "html") else _ANCHOR.sub("", self.body)
        )

    @property
    def hash(self) -> str:
        """The hash of its body. Word spells a paragraph's XML anew whenever it saves a file."""
        if not self.block:
            return digest(self.body)
        return digest(*(self.words if self.format == "docx" else self.body).split())

    @property
    def frame(self) -> str:
        """The hash of the markup around its body."""
        is_framed = (self.before or self.after) and self.format != "docx"
        return digest(self.before, self.after) if is_framed else NONE

    def record(self, source: str, state: State, frame: str) -> Record:
        """The record of an output's piece, given the hashes of its source's text and frame."""
        return Record(self.kind, source, self.hash, state, frame, sketch(self.words))


def _extent(text: str, block: Block, floor: int, ceiling: int, format: str) -> tuple[int, int]:
    """A block with its own markup: its element, its cue's times, or the rest of its lines."""
    start, end = block[:2]
    if format == "docx":
        opening = _PARAGRAPH.search(text, max(floor, start - _LONGEST_FRAME), start)
        closing = _PARAGRAPH_END.match(text, end)
        return (opening.start(), closing.end()) if opening and closing else (start, end)
    if format == "html":
        while opening := _START_TAG.match(text, max(floor, text.rfind("<", floor, start)), start):
            closing = re.compile(rf"\s*</{opening[1]}\s*>").match(text, end, ceiling)
            if not closing or opening[1] in ("ul", "ol", "tbody", "table", "body"):
                break
            start, end = opening.start(), closing.end()
        return start, end
    boundary = "\n\n" if format in ("srt", "vtt") else "\n"
    found, line_end = text.rfind(boundary, floor, start), text.find("\n", end, ceiling)
    if line_end < 0:
        line_end = ceiling if ceiling == len(text) else end
    return floor if found < 0 else found + len(boundary), line_end


def cut(text: str, blocks: Sequence[Block], format: str) -> list[Piece]:
    """A document's pieces, which cover all its text but for the space at its end."""
    pieces, at = list[Piece](), 0
    blocks = [block for block in blocks if block.end > block.start]

    def add_markup(end: int) -> None:
        nonlocal at
        if format == "docx":
            spans = [(at, end)] if end > at else []
        else:
            pattern = _TAG_OR_TEXT if format == "html" else _LINES
            spans = [found.span() for found in pattern.finditer(text, at, end)]
        for first, last in spans:
            pieces.append(Piece(text[at:first], "", "", text[first:last], "", first, format))
            at = last

    for index, block in enumerate(blocks, 1):
        ceiling = blocks[index].start if index < len(blocks) else len(text)
        start, end = _extent(text, block, at, ceiling, format)
        add_markup(start)
        number = found[0] if (found := _NUMBER.match(text, start, block.start)) else ""
        before, body = text[start + len(number) : block.start], text[block.start : block.end]
        space, after = text[at:start], text[block.end : end]
        pieces.append(Piece(space, number, before, body, after, start, format, block))
        at = end
    add_markup(len(text))
    return pieces


def joined_parts(pieces: Sequence[Piece]) -> Parts:
    """The text of a sentence's pieces. A translation may divide its sentences otherwise."""
    if pieces and pieces[0].format in ("text", "srt", "vtt"):
        return [" ".join(piece.body for piece in pieces)]
    return [part for piece in pieces for part in piece.parts]


def sentences(pieces: Sequence[Piece]) -> Iterator[range]:
    """Yield the indices of pieces that share units, as the cues of one sentence do."""
    start = 0
    for end, piece in enumerate(pieces, 1):
        following = pieces[end].block if end < len(pieces) else None
        if not (piece.block and following and piece.block.units[-1] is following.units[0]):
            yield range(start, end)
            start = end


def source_hashes(pieces: Sequence[Piece]) -> list[str]:
    """The hash of all that each piece's translation depends on."""
    hashes = []
    for group in sentences(pieces):
        own, first = [pieces[index].hash for index in group], pieces[group[0]]
        if first.format == "docx" and first.block:  # Its links and pictures count too.
            own = [digest(re.sub(r' \w+:rsid\w*="\w*"', "", literal(first.parts)))]
        hashes += own if len(own) == 1 else [digest(i, *own) for i in range(len(own))]
    return hashes
