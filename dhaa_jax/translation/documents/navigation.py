"""The settings of a MkDocs site, in which only the titles under `nav` are prose."""

import re
from collections.abc import Iterator

import yaml

from dhaa_jax.translation.documents.job import Block, Job, Lines
from dhaa_jax.translation.documents.messages import message_block

_NAV = re.compile(r"(?m)^nav *:.*(?:\n(?:[ \t#-].*)?)*")
_TITLE = re.compile(
    r"""(?m)^ *- +("(?:[^"\\\n]|\\["\\])*"|'(?:[^'\n]|'')*'|\w(?:(?!: | #).)*?) *:(?!\S)"""
)


def read(text: str, job: Job) -> Iterator[Block]:
    """Yield the titles of the site's pages and sections."""
    lines = Lines(text)
    for section in _NAV.finditer(text):
        for found in _TITLE.finditer(text, *section.span()):
            title = yaml.safe_load(found[1]) if found[1][0] in "\"'" else found[1]
            yield message_block(lines.place(found.start()), found.span(1), title)
