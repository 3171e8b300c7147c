"""A page's front matter, in YAML, TOML or JSON. Its title, description and the like are prose."""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module

from dhaa_jax.errors import DhaaError
from dhaa_jax.translation.documents.inline import text_of
from dhaa_jax.translation.documents.job import Block, Job, passed_over, spliced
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
_SENTENCE_WORDS = 3


def prepare(text: str, job: Job) -> str:
    """Make a page's `lang` the target's, if it is the source language."""
    found = _FENCED.match(text)
    language = _LANGUAGE.search(text, 0, found.end()) if found else None
    if language and job.target and job.is_source(language[1]):
        return spliced(text, [(*language.span(1), job.target)])
    return text


def _values(text: str, kind: str, job: Job) -> Iterator[Block]:
    """Yield a block for each string, with the keys that lead to it as its unit's `place`."""
    if kind == "toml":
        tomllib.loads(text)
        for found in _TOML_STRING.finditer(text):
            if found[1]:
                value = tomllib.loads(f"value = {found[2]}")["value"]
                spell = partial(json.dumps, ensure_ascii=False)
                yield message_block(found[1], found.span(2), value, spell)
    elif kind == "lines":  # as MultiMarkdown and Pelican have it
        for found in re.finditer(r"(?m)^([\w -]+): *(.+)", text):
            yield message_block(found[1], found.span(2), found[2], str)
    else:
        yield from import_module(f"dhaa_jax.translation.documents.{kind}_messages").read(text, job)


def read(text: str, job: Job) -> tuple[int, list[Block]]:
    """Where a page's front matter ends, and its blocks. If it cannot be parsed, it is skipped."""
    found = _FENCED.match(text)
    if not found or not (kind := found.lastgroup):
        return 0, []
    if (
        kind == "yaml"
        and found[kind].strip()
        and not re.search(r"(?m)^[\w\"'$-][^:\n]*:", found[kind])
    ):
        return 0, []  # It is a paragraph between two rules.
    with suppress(DhaaError, tomllib.TOMLDecodeError, RecursionError):
        blocks = []
        for block in _values(found[kind], kind, job):
            [unit] = block.units
            if _PROSE_KEY.fullmatch(unit.place.rpartition(".")[2]):
                blocks.append(block.moved(found.start(kind)))
            elif len((value := text_of(unit.parts)).split()) >= _SENTENCE_WORDS:
                blocks.append(passed_over(unit.place, value, found.start(kind) + block.start))
        return found.end(), blocks
    return found.end(), [passed_over("line 1", found[kind], 0)]
