"""Inline Markdown: from a paragraph's source to text and codes, and back."""

import html
import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from markdown_it import MarkdownIt, rules_inline

from dhaa_jax.text.words import LETTERS
from dhaa_jax.translation.documents.html_tokens import (
    BRACES,
    COMMENT,
    TAG,
    TAG_NAME,
    TEMPLATE,
    VERBATIM,
    template_code,
)
from dhaa_jax.translation.documents.inline import (
    Code,
    Parts,
    codes_of,
    literal,
    partners,
    split_pairs,
    text_of,
)
from dhaa_jax.translation.protect.markup import is_self_closing

Rule: TypeAlias = Callable[[Any, bool], bool]

_ATTRIBUTE_LIST = r"\{(?::|[ ]?[.\#]|[ ]?[\w-]+=)[^{}\n]*\}"
_KEPT_ELEMENT = "|".join(
    [rf"<{tag}\b(?:(?!<{tag}\b)(?s:.))*?</{tag}>" for tag in sorted(VERBATIM)]
    + [r"""<span[^<>]*(?:translate=["']?no|notranslate)[^<>]*>[^<]*</span>"""]
)
# What CommonMark does not know, or reads too slowly. It is tried before CommonMark's own rules.
_EXTENSIONS = rf"""
    (?P<word>{_KEPT_ELEMENT} | \[\[[^\[\]\n]+\]\] | \[@[^\[\]\n]+\] | \+\+[\w+"-]+\+\+
      | \{{[\w:-]+\}}`[^`]+` | \$\$[^$]+\$\$ | (?<![\w$])\$(?=\S)[^$\n]+(?<=[^\s\\])\$(?![\w$])
      | \\\((?:(?!\\\().)*?\\\) | <[\w+.-]{{2,}}:[^\s<>]*> | <[^\s<>@]+@[^\s<>@]+>)
  | (?P<template>{TEMPLATE}) | (?P<tag>{TAG}) | (?P<entity>&\#?\w{{1,32}};)
  | (?P<opening>(?<![\w=^])(?:==|\^\^)(?=\w)) | (?P<closing>(?<=[\w.!?])(?:==|\^\^)(?![\w=^]))
  | (?P<escape>\\[!-/:-@\[-`{{-~])
  | (?P<close>{COMMENT} | \[\^[^\s\]]+\] | {_ATTRIBUTE_LIST} | (?<!\w):[a-z][a-z\d_+-]+:(?!\w))
"""
# Links whose targets only the site's generator knows: a reference, or an address with a template.
_TARGET = r"\]\[[^\[\]\n]*\]|\]\((?:[^()\n]|\([^()\n]*\))*+\)"
_OTHER_LINK = re.compile(
    rf"(?P<word>\[[^\s\[\]]+\]\[\])|(?P<open>!?\[(?=[^\[\]]+(?:{_TARGET})))|(?P<close>{_TARGET})"
)
_SPECIAL = re.compile(r"[\\`*_\[\]<|~${}]|&(?=#?\w+;)|#$")
_STARTS_A_BLOCK = re.compile(r"^(\d{1,9}(?=[.)](?:\s|$))|(?=[>#+-]))")
_REPEATED_LABEL = re.compile(r"(?<!`)(\[[^\[\]`]+\])\1")
_LONGEST_PENDING_TEXT = 1000


def _push(state: Any, part: str | Code, raw: str = "") -> None:
    state.push("part", "", 0).meta = {"part": part, "raw": raw}


def _extension(state: Any, silent: bool) -> bool:
    if len(state.pending) > _LONGEST_PENDING_TEXT and not silent:
        state.pushPending()  # markdown-it would copy it at each step.
    found = _extensions(state.env["mdx"]).match(state.src, state.pos, state.posMax)
    if not found or (found[0].startswith("[[") and state.src.startswith("(", found.end())):
        return False
    state.pos, raw, kind = found.end(), found[0].replace("\n", " "), found.lastgroup
    if not silent:
        _push(state, _extension_part(kind, raw), raw)
    return True


def _extension_part(kind: str | None, raw: str) -> str | Code:
    """The text or the code for what a group of `_EXTENSIONS` has matched."""
    if kind in ("entity", "escape"):
        text = html.unescape(raw) if kind == "entity" else raw[1]
        invisible = text == raw or (text != "\xa0" and not text.strip())
        return Code("close", raw) if invisible else text
    if kind in ("opening", "closing"):  # PyMdown's ==highlighted== and ^^underlined^^
        return Code("open" if kind == "opening" else "close", raw, raw)
    if kind == "tag" and (tag := TAG_NAME.match(raw)):
        name = tag[2].lower()
        if name == "br" or is_self_closing(raw):
            return Code("break" if name == "br" else "word", raw)
        return Code("close" if tag[1] else "open", raw, name)
    if kind in ("word", "close"):
        return Code("word" if kind == "word" else "close", raw)
    return template_code(raw)


def _other_link(state: Any, silent: bool) -> bool:
    found = None if silent else _OTHER_LINK.match(state.src, state.pos, state.posMax)
    if found:
        state.pos = found.end()
        _push(state, Code(found.lastgroup, found[0], "link"))  # type: ignore[arg-type]
    return bool(found)


def _with_source(rule: Rule) -> Rule:
    """Make a rule note the source of its last token, since markdown-it keeps no inline offsets."""

    def noted(state: Any, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if len(state.tokens) > count:
            token, raw = state.tokens[-1], state.src[start : state.pos]
            if token.type in ("link_close", "image"):
                bracket = start + (token.type == "image")
                end = state.md.helpers.parseLinkLabel(state, bracket)
                raw = state.src[end : state.pos]
                if raw in ("]", "][]"):  # The link's text, which will change, is also its label.
                    raw = f"][{' '.join(state.src[bracket + 1 : end].split())}]"
            token.meta = {"raw": raw}
        return True

    return noted


@cache
def _extensions(mdx: bool) -> re.Pattern[str]:
    return re.compile(f"{_EXTENSIONS}|(?P<expression>{BRACES})" if mdx else _EXTENSIONS, re.VERBOSE)


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable("strikethrough")
    parser.disable(["html_inline", "entity", "autolink", "fragments_join"])
    ruler = parser.inline.ruler
    rules = {"backticks": "backtick", "link": "link", "image": "image", "escape": "escape"}
    for name, function in rules.items():
        ruler.at(name, _with_source(getattr(rules_inline, function)))
    ruler.after("text", "extension", _extension)
    ruler.push("other_link", _other_link)
    return parser


class Inline(NamedTuple):
    """A paragraph's text and codes, and how its source spells the characters that it escapes."""

    parts: Parts
    spellings: dict[str, str]
    bare: set[str]  # the characters that it has without an escape
    titles: list[str]  # of its links

    @property
    def tree(self) -> list[tuple[str, str]]:
        """Each code's value, with that of the pair around it if it opens a pair itself."""
        pairs, opened, found = partners(self.parts), [(-1, "")], []
        for index, part in enumerate(self.parts):
            if isinstance(part, Code) and part.value:
                found.append((part.value, opened[-1][1] if index in pairs else ""))
                if index in pairs:
                    opened.append((pairs[index], part.value))
                elif index == opened[-1][0]:
                    opened.pop()
        return sorted(found)


def _parts(tokens: list[Any], inline: Inline) -> Iterator[str | Code]:
    for token in tokens:
        raw = token.meta.get("raw", "").replace("\n", " ")
        if title := token.attrs.get("title"):
            inline.titles.append(title)
        if token.type == "part":
            yield (part := token.meta["part"])
            if isinstance(part, str):
                inline.spellings[part] = raw
        elif token.type in ("text", "text_special"):
            inline.bare.update(token.content)
            yield token.content
        elif token.type == "softbreak":
            yield "\n"
        elif token.type == "hardbreak":
            yield Code("break", "\\\n" if raw else "  \n")
        elif token.type == "image":
            yield Code("open", "![", "link")
            yield from _parts(token.children or [], inline)
            yield Code("close", raw, "link")
        elif token.type.startswith("link_"):
            yield Code("close", raw, "link") if raw else Code("open", "[", "link")
        elif token.nesting:
            yield Code("open" if token.nesting > 0 else "close", token.markup, token.markup)
        else:
            yield Code("word", raw)


def _with_line_ends(parts: Parts) -> Iterator[str | Code]:
    """Make each line end a space, unless it is beside a statement or in a list of definitions."""
    starts = [after if part == "\n" else None for part, after in pairwise([*parts, ""])]
    terms_end = next((i for i, s in enumerate(starts) if isinstance(s, str) and s[:2] == ": "), -1)
    for index, (part, start) in enumerate(zip(parts, starts, strict=True)):
        if start is None:
            yield part
            continue
        statement = any(code.kind == "break" for code in codes_of([parts[index - 1], start]))
        row = isinstance(start, str) and start.startswith((": ", "|"))
        yield Code("break", "\n") if statement or row or index < terms_end else " "


def _with_links_apart(parts: Parts) -> Parts:
    """Links with no words between them, as in a menu, are no sentence. Each is translated alone."""
    outermost, outside = split_pairs(parts)
    if len(outermost) < 2 or LETTERS.search(text_of(outside)):
        return parts
    ends = {end for _, end in outermost if codes_of([parts[end]])[0].name in ("link", "a")}
    apart = Code("break", "")
    return [new for i, part in enumerate(parts) for new in ([part, apart] if i in ends else [part])]


def parse_inline(source: str, env: dict[str, Any]) -> Inline:
    """Read a paragraph. `env` holds the document's link references, and whether it is `mdx`."""
    inline, parser = Inline([], {}, set(), []), _parser()
    found = list(filter(None, _parts(parser.inline.parse(source, parser, env, []), inline)))
    parts: Parts = []
    for part in _with_line_ends(found):
        # An attribute list must touch the element that it is for.
        attribute_list = isinstance(part, Code) and part.kind == "close" and part.value[0] == "{"
        if attribute_list and parts and isinstance(before := parts[-1], Code):
            parts[-1] = before._replace(value=literal([before, part]))
        else:
            parts.append(part)
    return inline._replace(parts=_with_links_apart(parts))


def _with_tight_emphasis(parts: Parts) -> Parts:
    """Move any space just inside emphasis to its outside, since `* a*` is not emphasis."""
    parts = [
        piece
        for part in parts
        for piece in ([part] if isinstance(part, Code) else re.split(r"(^ +|(?<! ) +$)", part))
        if piece
    ]
    backwards, forwards = range(len(parts) - 2, -1, -1), range(1, len(parts))
    for kind, order, step in ("open", backwards, 1), ("close", forwards, -1):
        for index in order:
            part, inner = parts[index], parts[index + step]
            emphasis = isinstance(part, Code) and part.kind == kind and part.value[0] in "*_~"
            if emphasis and isinstance(inner, str) and not inner.strip(" "):
                parts[index], parts[index + step] = inner, part
    return parts


def _spell(parts: Parts, source: Inline, bare: set[str]) -> str:
    def escape(found: re.Match[str]) -> str:
        usual = "&lt;" if found[0] == "<" else "&amp;" if found[0] == "&" else f"\\{found[0]}"
        return found[0] if found[0] in bare else source.spellings.get(found[0], usual)

    special = re.compile("|".join([_SPECIAL.pattern, *map(re.escape, sorted(source.spellings))]))
    pieces, starts_line = [], True
    for part in parts:
        if isinstance(part, str):
            text = special.sub(escape, part)
            pieces.append(_STARTS_A_BLOCK.sub(r"\1\\", text.lstrip(" ")) if starts_line else text)
            starts_line = starts_line and not pieces[-1]
        else:
            pieces.append(part.value)
            starts_line = part.value.endswith("\n")
    return "".join(pieces).strip(" ")


def write_inline(parts: Parts, source: Inline, env: dict[str, Any]) -> str | None:
    """Spell a translation so that it reads back with its own text and the source's markup.

    Characters that the source leaves unescaped, as in a bare address, are first left so too.
    """
    parts, expected = _with_tight_emphasis(parts), source._replace(parts=parts).tree
    plainest = _REPEATED_LABEL.sub(r"\1", _spell(parts, source, source.bare))
    for text in (plainest, _spell(parts, source, set())):
        found = parse_inline(text, env)
        if found.tree == expected and text_of(found.parts).split() == text_of(parts).split():
            return text
    return None
