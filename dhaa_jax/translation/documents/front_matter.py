"""A page's front matter, in YAML, TOML or JSON. Its title, description and the like are prose."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib import import_module

from dhaa_jax.errors import DhaaError
from dhaa_jax.translation.documents.inline import text_of
from dhaa_jax.translation.documents.job import Block, Job, skipped_block
from dhaa_jax.translation.documents.keyed import blocks_of
from dhaa_jax.translation.documents.messages import message_block

_FENCED = re.compile(
    r"""(?:---[ \t]*\n(?P<yaml>(?:.*\n)*?)(?:---|\.\.\.)
      | \+\+\+[ \t]*\n(?P<toml>(?:.*\n)*?)\+\+\+
      | (?P<json>\{\s*"(?:.*\n)*?\})
      | (?P<lines>(?i:title|date|template|authors?):.*(?:\n(?:[\w -]+:|[ ]{4}).*)*+)
    )[ \t]*(?:\n|\Z)""",
    re.VERBOSE,
)
_PROSE_KEY = re.compile(
    r"(?i)(?:\w*[-_])?(?:(?:sub|link|short|seo|page)?title|description|summary|excerpt|abstract|label"
    r"|tagline|text|details|caption|alt|heading|headline|lead|intro)"
)
_TOML_STRING = re.compile(
    r'''\#.* | (?:([\w-]+)[ \t]*=[ \t]*)?
    ("""(?:[^\\]|\\(?s:.))*?"{3,5} | \'\'\'(?s:.)*?'{3,5} | "(?:[^"\\\n]|\\.)*" | '[^'\n]*')''',
    re.VERBOSE,
)
_LANGUAGE = re.compile(r"""(?m)^(?:lang|language|locale) *[:=] *["']?([\w-]+)""")
_YAML_KEY = re.compile(r"(?m)^[\w\"'$-][^:\n]*:")
_SENTENCE_WORDS = 3


def prepare(text: str, job: Job) -> str:
    """Make a page's `lang` the target's, if it is the source language."""
    found = _FENCED.match(text)
    language = _LANGUAGE.search(text, 0, found.end()) if found else None
    return job.with_target(text, language) if language and job.is_source(language[1]) else text


def _values(text: str, kind: str, job: Job) -> Iterator[Block]:
    """Yield a block for each string, with the keys that lead to it as its unit's `place`."""
    if kind == "toml":
        tomllib.loads(text)
        for found in _TOML_STRING.finditer(text):
            if found[1]:
                value = tomllib.loads(f"value = {found[2]}")["value"]
                yield message_block(found[1], found.span(2), value)
    elif kind == "lines":  # as MultiMarkdown and Pelican have it
        for found in re.finditer(r"(?m)^([\w -]+): *(.+)", text):
            yield message_block(found[1], found.span(2), found[2], str)
    else:
        format = import_module(f"dhaa_jax.translation.documents.{kind}_messages")
        yield from blocks_of(format.tree(text, job), job)


def _blocks(found: re.Match[str], kind: str, job: Job) -> list[Block]:
    """The blocks of some front matter. If it cannot be parsed, all of it is skipped."""
    with suppress(DhaaError, tomllib.TOMLDecodeError, RecursionError):
        blocks = []
        for block in _values(found[kind], kind, job):
            [unit] = block.units
            if _PROSE_KEY.fullmatch(unit.place.rpartition(".")[2]):
                blocks.append(block.moved(found.start(kind)))
            elif len((value := text_of(unit.parts)).split()) >= _SENTENCE_WORDS:
                blocks.append(skipped_block(unit.place, value, found.start(kind) + block.start))
        return blocks
    return [skipped_block("line 1", found[kind], 0)]


def read_page(
    text: str, job: Job, read_body: Callable[[str, Job, int], Iterable[Block]]
) -> Iterator[Block]:
    """Yield the blocks of a page's front matter, and then those of its body.

    `read_body` is given the body, the job, and the number of the body's first line.
    """
    found, start = _FENCED.match(text), 0
    if found and found.lastgroup:
        # YAML without any key is a paragraph between two horizontal rules.
        is_paragraph = (found["yaml"] or "").strip() and not _YAML_KEY.search(found["yaml"])
        if not is_paragraph:
            yield from _blocks(found, found.lastgroup, job)
            start = found.end()
    for block in read_body(text[start:], job, text.count("\n", 0, start) + 1):
        yield block.moved(start) if start else block
