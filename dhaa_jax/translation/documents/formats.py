"""The table of document formats, and `Document`, which opens a file in any of them.

A format is a module with at least one of these functions:

- `read(text, job)` yields the blocks of a text.
- `tree(text, job)` gives the entries of a format with keys, so that an output can be updated. If
  the module has no `read`, the blocks are those of the tree.

The module may also have:

- `declared_encoding(data)`, for a format whose files name their encoding;
- `prepare(text, job)`, which sets the file's language, or refuses a file for another one;
- `unpack(job)` and `pack(text, job)`, for a format that is an archive.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable
from importlib import import_module
from pathlib import PurePath
from typing import Any, NamedTuple

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.files.reading import ReadError, decode_text
from dhaa_jax.text.files.xliff import SUFFIXES as XLIFF_SUFFIXES
from dhaa_jax.text.languages import known_language, same_language
from dhaa_jax.translation.documents.job import MAX_DOCUMENT, MAX_TOKENS, MAX_UNITS, Block, Job
from dhaa_jax.translation.documents.keyed import Node, blocks_of, with_plural_forms

_BOM = "\ufeff"


class Format(NamedTuple):
    """A format's module and suffixes, and how many MiB a file may have."""

    module: str
    suffixes: tuple[str, ...]
    limit: int = 16
    keyed: bool = False  # whether its units have keys
    bilingual: bool = False  # whether a file holds both the source and the translation


FORMATS = {
    "text": Format("plain_text", (".txt", ".text"), MAX_DOCUMENT // 2**20),
    "po": Format("gettext", (".po", ".pot"), keyed=True, bilingual=True),
    "xliff": Format("xliff", XLIFF_SUFFIXES, keyed=True, bilingual=True),
    "json": Format("json_messages", (".json", ".arb"), keyed=True),
    "yaml": Format("yaml_messages", (".yml", ".yaml"), keyed=True),
    "android": Format("android", (".xml",), keyed=True),
    "properties": Format("properties", (".properties",), keyed=True),
    "srt": Format("subtitles", (".srt",)),
    "vtt": Format("subtitles", (".vtt",)),
    "markdown": Format("markdown", (".md", ".markdown"), 2),
    "mdx": Format("markdown", (".mdx",), 2),
    "html": Format("hypertext", (".html", ".htm", ".xhtml")),
    "docx": Format("docx", (".docx",), MAX_DOCUMENT // 2**20),
}
# The settings of a MkDocs site are translated only as a part of a folder.
ALL_FORMATS = FORMATS | {"mkdocs": Format("navigation", ())}
SUFFIXES = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}
_UNSUPPORTED = {".doc", ".odt", ".pdf", ".pptx", ".xlsx", ".epub", ".rtf", ".zip", ".gz", ".mo"}


def _names_source(tag: str, language: str | None) -> bool:
    return same_language(tag, language) if language else len(tag) == 2 and bool(known_language(tag))


def format_of(source: str, out: str, asked: str | None, language: str | None = None) -> str:
    """The format that is `asked` for, or else the one that the two names' suffixes show.

    A source with no suffix, or with its `language` as in `news.en`, is text. Others are refused.
    """
    listed = ", ".join(FORMATS)
    if asked is not None:
        if (name := SUFFIXES.get(f".{asked.lower()}", asked.lower())) not in FORMATS:
            raise DhaaError(f"the format must be one of {listed}")
        return name
    suffixes = [PurePath(name).suffix.lower() for name in (source, out)]
    if unsupported := _UNSUPPORTED.intersection(suffixes):
        raise DhaaError(f"{unsupported.pop()} is not translated; the formats are {listed}")
    if suffixes[0] not in ("", ".src", *SUFFIXES) and not _names_source(suffixes[0][1:], language):
        raise ReadError(
            f"{source}: {suffixes[0]} is not translated; ",
            "if the file is in one of our formats, name it with --format",
            f". The formats are {listed}",
        )
    shown = [SUFFIXES[suffix] for suffix in suffixes if SUFFIXES.get(suffix, "text") != "text"]
    if len({FORMATS[name].module for name in shown}) > 1 or set(shown) == {"srt", "vtt"}:
        raise DhaaError(f"a translation keeps its format, so {source} cannot become {out}")
    return shown[0] if shown else "text"


def _with_line_feeds(text: str) -> tuple[str, Callable[[str], str]]:
    """A text with LF for each line end, and a function that puts the file's own ends back."""
    ends, crlf = text.count("\n"), text.count("\r\n")
    if crlf in (0, ends):
        end = "\r\n" if crlf else "\r" if "\r" in text and not ends else "\n"
        return text.replace(end, "\n"), lambda new: new.replace("\n", end)
    usual = "\r\n" if 2 * crlf > ends else "\n"
    by_line: dict[str, deque[str]] = defaultdict(deque)
    for found in re.finditer(r"(?m)^(.*?)(\r?\n)", text):
        by_line[found[1]].append(found[2])

    def restore(line: re.Match[str]) -> str:
        return line[1] + (by_line[line[1]].popleft() if by_line.get(line[1]) else usual)

    return text.replace("\r\n", "\n"), lambda new: re.sub(r"(?m)^(.*)\n", restore, new)


class Document:
    """A file's `text`, with LF line ends and no byte-order mark, and the way back to bytes."""

    def __init__(self, job: Job, name: str) -> None:
        self.format, self.job = ALL_FORMATS[name], job
        self.is_guessed = False  # whether its encoding is neither Unicode nor declared
        self._module: Any = import_module(f"dhaa_jax.translation.documents.{self.format.module}")
        job.format = name
        if len(job.data) > self.format.limit * 2**20:
            raise job.error(f"over the limit of {self.format.limit} MiB for its format")
        self.text: str
        self.other_parts: list[int] = []  # the checksums of what an archive has besides its text
        if hasattr(self._module, "unpack"):
            self.text, self.other_parts = self._module.unpack(job)
            return
        declared = getattr(self._module, "declared_encoding", lambda _: None)(job.data)
        text = decode_text(job.data, job.name, job.encoding, declared, job.source)
        is_unicode = b"\0" in job.data or job.data == text.encode()
        self.is_guessed = not (is_unicode or declared)
        self._mark = _BOM if text.startswith(_BOM) else ""
        self.text, self._restore_line_ends = _with_line_feeds(text.removeprefix(_BOM))

    def prepare(self, plurals: bool = True) -> None:
        """Give the text the target's language tag, and its plural forms."""
        if hasattr(self._module, "prepare"):
            self.text = self._module.prepare(self.text, self.job)
        if plurals and self.format.keyed and not self.format.bilingual:
            self.text = with_plural_forms(self.text, self.tree, self.job)

    def read(self, text: str) -> list[Block]:
        """The blocks of a text in the document's format."""
        if hasattr(self._module, "read"):
            found = self._module.read(text, self.job)
        else:
            found = blocks_of(self.tree(text), self.job)
        blocks, units, parts = [], 0, 0
        for block in found:
            units += len(block.units) or 1
            for unit in block.units:
                parts += len(unit.parts)
            if units > MAX_UNITS or parts > 2 * MAX_TOKENS:  # Each code may have a text after it.
                raise self.job.too_many(units=units > MAX_UNITS)
            blocks.append(block)
        return blocks

    def tree(self, text: str) -> Node:
        """The entries of a text in the document's format, which must have keys."""
        return self.job.parsed(text, self._module.tree)

    def encode(self, text: str) -> bytes:
        """The file with `text` for its text, which is UTF-8."""
        if hasattr(self._module, "pack"):
            return bytes(self._module.pack(text, self.job))
        return (self._mark + self._restore_line_ends(text)).encode()
