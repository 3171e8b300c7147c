"""Markdown and MDX as documentation sites have them. Only prose is rewritten."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from dhaa_jax.text.files.reading import MAX_LINE, MAX_NESTING
from dhaa_jax.translation.documents.front_matter import prepare, read_page
from dhaa_jax.translation.documents.hypertext import read_markup
from dhaa_jax.translation.documents.inline import Parts
from dhaa_jax.translation.documents.job import MAX_TOKENS, Block, Job, Lines, Unit, skipped_block
from dhaa_jax.translation.documents.markdown_blocks import block_parser
from dhaa_jax.translation.documents.markdown_inline import parse_inline, write_inline

__all__ = ["prepare", "read"]

_DOCUSAURUS = re.compile(r"""(?m)^import .* from ["']@(?:theme|site)/""")
# An alert's or a task's box, and the anchors that we give a heading.
_PREFIX = re.compile(r'\[!\w[^\]\n]*\][+-]?\s*|\[[ xX]\] |(?:<a id="[^"]*"></a>)+')
_HEADING_ID = re.compile(r"(?<! ) *+(?<![)\]`*])\\?\{(?:(?:/\*)? *[#.]|:)[^{}]*\}$")
_CALLOUT = re.compile(r"(?:[!?] )?(?:NOTE|TIP|INFO|NEW|EXAMPLE|WARNING|DANGER|IMPORTANT):\s")
_TITLE = re.compile(
    r"""(?:!!!|\?\?\?\+?|===[!+]*)[^"\n]*"(?P<quoted>.+)"
    | :{3,}[ ]?[\w-]+\[(?P<bracketed>.+)\]
    | (?::{3,}[ ]?(?:note|tip|info|warning|danger|caution|details|important)
        | [:`~]{3,}[ ]?\{(?!figure|grid\}|only|version|deprecated|container|div)[\w-]+\}
        | /{3,}[ ](?!html|[ou]l\b|\w*-?caption)[\w-]+[ ]\|)
      [ ]+(?P<rest>[^\s{](?:[^\n{]*[^\s{])?)""",
    re.VERBOSE,
)
_TITLE_ARGUMENT = re.compile(r'\b(?:title|caption|alt|summary|label|header)="([^"{}\n]+)"')


def _slugs(parts: Parts) -> dict[str, str]:
    """A heading's anchor as each generator makes it. GitHub and Docusaurus agree with Hugo."""
    shown = (part for part in parts if isinstance(part, str) or part.value.startswith("`"))
    text = "".join(p if isinstance(p, str) else p.value.strip("`") for p in shown).strip().lower()
    folded = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return {
        "hugo": re.sub(r"[^\w\s-]", "", text).replace(" ", "-"),
        "mkdocs": re.sub(r"[-\s]+", "-", re.sub(r"[^\w\s-]", "", folded).strip()),
        "vitepress": re.sub(r"^(?=\d)", "_", re.sub(r"[\W_]+", "-", folded).strip("-")),
    }


def _with_anchors(
    heading: str, parts: Parts, anchors: dict[str, str], site: str | None, prefix: str
) -> str:
    """A translated heading with its source's `anchors`, unless its `prefix` has them already.

    The page of a `site` gets that generator's anchor as an attribute. Others get each as a tag.
    """
    slugs = _slugs(parts)
    lost = {name: anchor for name, anchor in anchors.items() if anchor not in ("", slugs[name])}
    if not site:
        tags = (f'<a id="{anchor}"></a>' for anchor in dict.fromkeys(lost.values()))
        return "".join(tag for tag in tags if tag not in prefix) + heading
    if site not in lost:
        return heading
    if site == "mkdocs" and lost[site][0].isdigit():  # MkDocs would link `#404` to an issue.
        return f"{heading} {{: id={lost[site]} }}"
    return f"{heading} {{#{lost[site]}}}"


class _Tokens(list[Any]):
    """markdown-it's list of tokens, which refuses a document before it fills the memory."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def append(self, token: Any) -> None:
        if token.level > MAX_NESTING:
            raise self._job.too_deep()
        if len(self) == MAX_TOKENS:
            raise self._job.too_many()
        super().append(token)


class _Reader:
    """Finds the blocks of a page's body, which begins at the file's line `first_line`."""

    def __init__(self, text: str, job: Job, first_line: int) -> None:
        self._text, self._job, self._first_line = text, job, first_line
        self._mdx = job.format == "mdx" or bool(_DOCUSAURUS.search(text))
        self._env: dict[str, Any] = {"mdx": self._mdx}
        self._starts = Lines(text).starts
        self._headings = Counter[tuple[str, str]]()
        self._at = 0

    def blocks(self) -> Iterator[Block]:
        """Yield the blocks, in order."""
        parser, tokens = block_parser(self._mdx), _Tokens(self._job)
        parser.block.parse(self._text, parser, self._env, tokens)
        for before, token in pairwise([None, *tokens]):
            assert token
            if not token.map:
                continue
            line = token.map[0] + self._first_line
            # mkdocstrings' `::: name` may stand in a heading too.
            if token.type == "inline" and before and token.content[:4] not in ("", "::: "):
                yield from self._paragraph(token, before.type, f"line {line}")
            elif token.type == "marker":
                start, end = token.meta["span"]
                yield from self._titles(start, end, f"line {line}")
            elif token.type in ("html_block", "html_line"):
                yield from self._html(token, line)

    def _html(self, token: Any, line: int) -> Iterator[Block]:
        spans = [token.meta["span"]] if token.meta else self._locate(token, token.type)
        if not spans:
            return
        # In a quotation each line is read alone, since `>` stands between them.
        quoted = any(self._text[end:start].strip() for (_, end), (start, _) in pairwise(spans))
        for start, end in spans if quoted else [(spans[0][0], spans[-1][1])]:
            dialect = "mdx" if self._mdx else "markdown"
            for block in read_markup(self._text[start:end], self._job, line, dialect):
                yield block.moved(start)

    def _locate(self, token: Any, kind: str) -> list[tuple[int, int]]:
        """Where each line of a token's content lies in the text, or nothing if one is not found."""
        in_table, spans = kind in ("th_open", "td_open"), []
        find = self._text.find if in_table or kind == "heading_open" else self._text.rfind
        for number, line in enumerate(token.content.rstrip("\n").split("\n"), token.map[0]):
            raw = line.replace("|", "\\|") if in_table else line.lstrip()
            start = find(raw, max(self._at, self._starts[number]), self._starts[number + 1])
            if start < 0:
                return []
            spans.append((start, start + len(raw)))
        self._at = spans[-1][1]
        return spans

    def _titles(self, start: int, end: int, place: str) -> Iterator[Block]:
        """Yield a marker's title, or those of its arguments that are prose."""
        if title := _TITLE.match(self._text, start, end):
            spans = [title.span(title.lastgroup or 0)]
        elif self._text.startswith(("{{<", "{{%", "{%", ":"), start):
            spans = [found.span(1) for found in _TITLE_ARGUMENT.finditer(self._text, start, end)]
        else:
            return
        for first, last in spans:
            source = self._text[first:last]
            block = self._prose(first, last, source, place, lambda new, _: new.replace('"', "”"))
            # A tab's one-word label is mostly the name of a language, a tool or a system.
            tab = re.match(r"===|.{3,8}\btab\b", self._text[start : start + 20])
            block.units[0].status = "skipped" if tab and " " not in source else "new"
            yield block._replace(structure=("title", block.structure))

    def _prose(
        self, start: int, end: int, source: str, place: str, finish: Callable[[str, Parts], str]
    ) -> Block:
        if len(source) > MAX_LINE:
            raise self._job.error(f"{place} is over the limit of {MAX_LINE:,} characters")
        inline = parse_inline(source, self._env)
        unit = Unit(place, inline.parts)

        def write() -> str | None:
            new = write_inline(unit.result, inline, self._env)
            return finish(new, unit.result) if new else None

        titles = [Unit(place, [title], "skipped") for title in inline.titles]
        return Block(start, end, [unit, *titles], write, inline.tree)

    def _anchors(self, parts: Parts) -> dict[str, str]:
        """The anchors that site generators give a heading, which number a repeated one."""
        anchors = _slugs(parts)
        for site, slug in anchors.items():
            if repeats := self._headings[site, slug]:
                anchors[site] += f"_{repeats}" if site == "mkdocs" else f"-{repeats}"
            self._headings[site, slug] += 1
        return anchors

    def _paragraph(self, token: Any, kind: str, place: str) -> Iterator[Block]:
        content, heading = token.content, kind == "heading_open"
        if not (spans := self._locate(token, kind)):
            yield skipped_block(place, content, self._at)
            return
        margins = [self._text[end:start] for (_, end), (start, _) in pairwise(spans)]
        found = _CALLOUT.match(content) if self._job.site == "mkdocs" else None
        prefix = found[0] if (found := found or _PREFIX.match(content)) else ""
        suffix = found[0] if heading and (found := _HEADING_ID.search(content)) else ""
        source = content[len(prefix) : len(content) - len(suffix)]
        if prefix.startswith("[!") and "\n" not in prefix:
            source = re.sub(" *\n", "  \n", source, count=1)  # Its first line is its title.
        anchors: dict[str, str] = {}

        def finish(new: str, parts: Parts) -> str:
            if anchors:
                new = _with_anchors(new, parts, anchors, None if suffix else self._job.site, prefix)
            new = prefix + new + suffix
            new = new.replace("\n", margins[0] if margins else " ")
            return re.sub(r"\\?\|", r"\\|", new) if kind in ("th_open", "td_open") else new

        block = self._prose(spans[0][0], spans[-1][1], source, place, finish)
        if heading and "#" not in suffix and "id=" not in suffix:
            anchors.update(self._anchors(block.units[0].parts))
        yield block._replace(structure=(kind, token.level, block.structure))


def read(text: str, job: Job) -> Iterator[Block]:
    """Yield a page's blocks. A translated heading keeps its anchor, as `{#id}` or `<a id>`."""
    return read_page(text, job, lambda *body: _Reader(*body).blocks())
