"""Markdown's block structure as documentation sites extend it, in rules for markdown-it.

The lines that mark directives, admonitions, tabs, shortcodes and the like become `marker` tokens,
which are copied but for their titles. What they enclose is parsed as Markdown.
"""

import re
from bisect import bisect_left
from functools import cache
from itertools import takewhile
from typing import Any

from markdown_it import MarkdownIt
from mdit_py_plugins.deflist import deflist_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin

from dhaa_jax.text.files.reading import MAX_NESTING
from dhaa_jax.translation.documents.html_tokens import BRACES, COMMENT, TAG, TEMPLATE

_NOTES = (
    "note|tip|hint|warning|caution|danger|error|important|attention|seealso|admonition|dropdown"
    "|card|grid|grid-item|grid-item-card|tab|tab-set|tab-item|topic|sidebar|margin|epigraph"
    "|figure|table|list-table|versionadded|versionchanged|deprecated|todo|container|div|only"
)
_OPTIONS = r"(?:\n[ \t]*:[\w-]+:(?: .*)?(?=\n|\Z))*+"
_MARKER = re.compile(
    rf"""(?:
      (?P<fence>:{{3,}})[ ]?\{{(?!(?:{_NOTES})\}})[\w:-]+\}}(?s:.)*?(?:\n[ \t]*(?P=fence)|\Z)
    | :::[ ][\w.]+(?:\n[ \t]+\w+:.*(?:\n+[ ]{{4}}.*)*+)?  # mkdocstrings, with its YAML
    | :{{3,}}.*{_OPTIONS} | ::[a-z].* | ::                # directives
    | /{{3,}}(?:[ ].*(?:\n[ ]{{4,}}[\w-]+:.*)*+)?         # PyMdown's blocks
    | (?:(?:{TEMPLATE})[ \t]*)++                         # template tags and shortcodes
    | \{{[:.\#].*\}} | \{{/\*(?s:.)*?(?:\*/\}}|\Z)        # attribute lists, and MDX's comments
    | \[\[?(?i:_?toc_?)\]\]? | \*\[[^\]\n]+\]:.* | \([\w-]+\)= | <<<[ ].*
    | -+8<-+(?:[ ].*|\n(?:.+\n)*?[ \t]*-+8<-+)            # snippets
    | \\begin\{{(?s:.)*?(?:\\end\{{[^}}]*\}}(?=\n\n|\n?\Z)|\Z)
    | \\\[\n(?:(?!\\\[).+\n)*?[ \t]*\\\]
    )[ \t]*(?=\n|\Z)""",
    re.VERBOSE,
)
_MODULE = re.compile(
    r"""(?:import\s+(?:["']|[\w*{][\w\s*{},]{0,2000}?\bfrom\s+["'])
      | export\s+(?:default|const|let|function|async|class|\{|\*))
    .*(?:\n.+|\n+(?=[ \t]))*+""",
    re.VERBOSE,
)
_EXPRESSION = re.compile(rf"{BRACES}[ \t]*(?=\n|\Z)")
_INDENTED = re.compile(r"""(?:!!!|\?\?\?\+?) *[\w"].*|===[!+]{0,2} +["'].*""")
_NOTE_FENCE = re.compile(rf"(`{{3,}}|~{{3,}}) ?\{{(?:{_NOTES})\}}.*{_OPTIONS}")
_TAGS = re.compile(rf"(?:(?:{TAG}|{COMMENT})[ \t]*)++(?=\n|\Z)")
_BLOCK_TAG = re.compile(r"</?(?:details|summary|div|figure|figcaption|section|p|t[dhr]|table)\b")
_COMPONENT = re.compile(r"</?[A-Z][a-z]|<[^<>]*\smarkdown\b")
_MARKDOWN_LINE = re.compile(r"[ \t]*(?:```|~~~|#{1,6} |[-*] |\d\. )")
_RAW_ELEMENT = re.compile(r"<(?:script|style|pre|textarea|svg|math|code)\b", re.IGNORECASE)
_INTERRUPTS = {"alt": ["paragraph", "reference", "blockquote", "list"]}


def _emit(state: Any, kind: str, line: int, found: re.Match[str]) -> None:
    """Add a token for the lines of a match, and go on after them."""
    state.line = bisect_left(state.eMarks, found.end(), line) + 1
    token = state.push(kind, "", 0)
    token.map, token.meta = [line, state.line], {"span": found.span()}


def _match(pattern: re.Pattern[str], state: Any, line: int) -> re.Match[str] | None:
    start = state.bMarks[line] + state.tShift[line]
    return None if state.is_code_block(line) else pattern.match(state.src, start)


def _marker(state: Any, line: int, end: int, silent: bool) -> bool:
    found = _match(_MARKER, state, line)
    if not found and not silent:
        found = _match(_MODULE, state, line) if state.level == 0 else None
        found = found or (_match(_EXPRESSION, state, line) if state.env["mdx"] else None)
    if found and not silent:
        _emit(state, "marker", line, found)
    return bool(found)


def _parse_body(state: Any, end: int, indent: int) -> None:
    outer = state.blkIndent, state.lineMax, state.parentType
    state.blkIndent, state.lineMax, state.parentType = indent, end, "container"
    state.push("container_open", "", 1)
    state.md.block.tokenize(state, state.line, end)
    state.push("container_close", "", -1)
    state.blkIndent, state.lineMax, state.parentType = outer
    state.line = end


def _indented_container(state: Any, line: int, end: int, silent: bool) -> bool:
    """MkDocs' admonitions and tabs, whose bodies are indented below their first line."""
    if (found := _match(_INDENTED, state, line)) and not silent:
        _emit(state, "marker", line, found)
        last, indent = state.line, state.sCount[line]
        while last < end and (state.isEmpty(last) or state.sCount[last] > indent):
            last += 1
        first = min(state.skipEmptyLines(state.line), state.lineMax)
        _parse_body(state, last, max(indent + 1, min(state.sCount[first], indent + 4)))
    return bool(found)


def _fenced_note(state: Any, line: int, end: int, silent: bool) -> bool:
    """MyST's directives, which look like fenced code but hold prose."""
    if (found := _match(_NOTE_FENCE, state, line)) and not silent:
        _emit(state, "marker", line, found)
        closing, last = re.compile(rf"{found[1]}+[ \t]*(?=\n|\Z)"), state.line
        while last < end and not _match(closing, state, last):
            last += 1
        _parse_body(state, last, state.blkIndent)
        state.line = min(last + 1, end)
    return bool(found)


def _wraps_markdown(state: Any, line: int, end: int) -> bool:
    """Whether the lines below a tag, up to a blank one, are Markdown and not more HTML."""
    below = takewhile(lambda n: not state.isEmpty(n), range(line + 1, min(line + 20, end)))
    return any(_MARKDOWN_LINE.match(state.src, state.bMarks[n]) for n in below)


def _html_line(state: Any, line: int, end: int, silent: bool) -> bool:
    """A line of tags around Markdown, as in MDX. CommonMark would take the Markdown for HTML."""
    start = state.bMarks[line] + state.tShift[line]
    is_tag = state.src.startswith("<", start)
    if not is_tag or _RAW_ELEMENT.search(state.src, start, state.eMarks[line]):
        return False
    found = _match(_TAGS, state, line)
    if not found and _match(_BLOCK_TAG, state, line):
        found = re.compile(".*").match(state.src, start)
    if not found or (found.re is not _TAGS and "<" in re.sub(TAG, "", found[0])):
        return False
    wraps = state.env["mdx"] or _COMPONENT.search(found[0]) or _wraps_markdown(state, line, end)
    if wraps and not silent:
        _emit(state, "html_line", line, found)
    return bool(wraps)


@cache
def block_parser(mdx: bool) -> MarkdownIt:
    """The parser of a page's blocks. MDX has no indented code, and its tags enclose Markdown."""
    parser = MarkdownIt("commonmark", {"maxNesting": MAX_NESTING + 2}).enable("table")
    parser.use(footnote_plugin, inline=False, move_to_end=False).use(deflist_plugin)
    parser.use(dollarmath_plugin, allow_blank_lines=False)
    for rule in (_marker, _indented_container, _fenced_note, _html_line):
        parser.block.ruler.before("table", rule.__name__, rule, _INTERRUPTS)  # type: ignore[arg-type]
    return parser.disable("code") if mdx else parser
