"""HTML pages, fragments and templates: their text, and the attributes that people read."""

import html
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain, groupby, pairwise

from dhaa_jax.text.files.reading import find_encoding
from dhaa_jax.text.files.xml import declare_utf8
from dhaa_jax.text.words import LETTERS
from dhaa_jax.translation.documents import front_matter
from dhaa_jax.translation.documents.html_tokens import (
    STYLING,
    TEMPLATE,
    Token,
    attributes,
    template_code,
    tokens,
    value_of,
)
from dhaa_jax.translation.documents.inline import Code, Parts, is_one_word, split_pairs, text_of
from dhaa_jax.translation.documents.job import (
    Block,
    Change,
    Job,
    Lines,
    Unit,
    skipped_block,
    spliced,
)
from dhaa_jax.translation.protect.markup import is_self_closing

_READABLE = "alt", "title", "placeholder", "aria-label", "aria-description", "label"
_MAY_BE_READABLE = re.compile("|".join([*_READABLE, "content", "value"]))  # a quick test
_MAY_BE_A_SETTING = re.compile(r"(?i)<(?:!doctype|html|head|title|meta|body|option)|lang\s*=")
_DESCRIPTIONS = re.compile(r"(?:(?:og|twitter):)?(?:title|description|image:alt)")
_CHARSET = re.compile(r"""(?i)<meta\s[^>]{0,200}charset\s*=\s*["']?([\w-]+)""")
_SPACES = re.compile(r"[ \t\r\n\f]+")
_MAX_NESTED_MENUS = 8


def declared_encoding(data: bytes) -> str | None:
    """A browser reads Latin-1 and ASCII as Windows-1252, and a declared UTF-16 as UTF-8."""
    name = find_encoding(_CHARSET.pattern, data[:2000])
    return {"iso8859-1": "cp1252", "ascii": "cp1252", "utf-16": None}.get(name or "", name)


def _settings(token: Token, following: Token, job: Job) -> Iterator[Change]:
    """Set a tag's language, and give an option its label as its value, so the form sends that."""
    given, after_name = attributes(token.raw), token.start + 1 + len(token.tag)
    languages = [given[name] for name in ("lang", "xml:lang") if name in given]
    for found in languages:
        is_page = token.tag in ("html", "body") and not re.search("[{<]", found[0])
        if job.target and token.content == "prose" and (is_page or job.is_source(value_of(found))):
            yield (
                token.start + found.start(),
                token.start + found.end(),
                f'{found[1]}="{job.target}"',
            )
    if token.tag == "html" and job.target and not languages:
        yield after_name, after_name, f' lang="{job.target}"'
    label = " ".join(following.raw.split()) if following.kind == "text" else ""
    if token.tag == "option" and "value" not in given and LETTERS.search(label):
        yield after_name, after_name, f' value="{label.replace(chr(34), "&quot;")}"'


def prepare(text: str, job: Job) -> str:
    """Set a page's language, and declare UTF-8 unless the caller knows the page as UTF-8 text."""
    text = front_matter.prepare(declare_utf8(text), job)
    changes, page, declared = list[Change](), dict[str, int](), False
    found = job.limited(chain(tokens(text, job), [Token(len(text), "", None, "code")]))
    last = max((setting.start() for setting in _MAY_BE_A_SETTING.finditer(text)), default=-1)
    for token, following in pairwise(found):
        if token.start > last:
            break
        tag = "!" if token.raw[:9].lower() == "<!doctype" else token.tag
        if tag in ("head", "html", "!", "title", "body"):
            page.setdefault(tag, token.start if tag in ("title", "body") else token.end)
        if tag == "meta" and (charset := _CHARSET.match(token.raw)):
            declared = True
            if charset[1].lower() != "utf-8":
                start, end = charset.span(1)
                changes.append((token.start + start, token.start + end, "utf-8"))
        elif token.tag[:1].isalpha() and (tag in ("html", "option") or "lang" in token.raw.lower()):
            changes += _settings(token, following, job)
    if page and not declared and job.encoding != "utf-8":
        at = next(page[tag] for tag in ("head", "html", "!", "title", "body") if tag in page)
        changes.append((at, at, '<meta charset="utf-8">'))
    return spliced(text, changes)


def _spell(parts: Parts, tags: dict[str, str], quote: str = "") -> str:
    def escape(text: str) -> str:
        text = html.escape(text, quote=False).replace("\xa0", "&nbsp;")
        return text.replace(quote, html.escape(quote)) if quote else text

    return "".join(escape(p) if isinstance(p, str) else tags.get(p.value, p.value) for p in parts)


class _Tag:
    """A start tag, with a unit for each of its attributes that people read."""

    def __init__(self, token: Token, place: str) -> None:
        self._raw, self._values = token.raw, list[tuple[re.Match[str], Unit]]()
        given = attributes(token.raw)
        names = list(_READABLE)
        subject = value_of(given.get("name") or given.get("property"))
        if token.tag == "meta" and _DESCRIPTIONS.fullmatch(subject):
            names = ["content"]
        if token.tag == "input" and value_of(given.get("type")) in ("submit", "reset", "button"):
            names.append("value")
        for name, found in reversed(given.items()):
            if name in names and (value := found[2]) and (value[0] in "\"'" or "{" not in value):
                pieces = re.split(f"({TEMPLATE})", value[1:-1] if value[0] in "\"'" else value)
                parts = [
                    template_code(p) if i % 2 else html.unescape(p) for i, p in enumerate(pieces)
                ]
                sent = name == "value" and "name" in given  # A form sends a named button's value.
                excluded = sent or token.content == "excluded"
                self._values.append((found, Unit(place, parts, "skipped" if excluded else "new")))
        self.units = [unit for _, unit in self._values]
        self.structure = spliced(self._raw, ((*found.span(2), "") for found, _ in self._values))

    def write(self) -> str:
        """The tag, with its translated attributes."""
        changes = []
        for found, unit in self._values:
            if unit.result != unit.parts:
                quote = "'" if found[2][0] == "'" else '"'
                changes.append((*found.span(2), quote + _spell(unit.result, {}, quote) + quote))
        return spliced(self._raw, changes)


def _part(token: Token) -> str | Code:
    if token.kind == "text":
        return _SPACES.sub(" ", html.unescape(token.raw))
    assert token.kind
    paired = token.content == "prose" and not is_self_closing(token.raw)
    return Code(token.kind, token.raw, token.tag.lstrip("/") if paired else "")


def _phrases(run: list[Token], depth: int = 0) -> Iterator[list[Token]]:
    """Split inline tokens into what is translated together.

    Elements that stand side by side with no words between them, as in a menu, are each alone.
    """
    parts = list(map(_part, run))
    elements, outside = split_pairs(parts)
    styled = len(elements) > 1 and any(run[start].tag in STYLING for start, _ in elements)
    if not elements or styled or LETTERS.search(text_of(outside)) or depth == _MAX_NESTED_MENUS:
        yield run
    elif len(elements) == 1 and is_one_word(parts):
        return
    else:
        for start, end in elements:
            yield from _phrases(run[start + 1 : end], depth + 1)


def _parts(phrase: list[Token]) -> Parts:
    """An element that is kept whole, such as <code>, is one code."""
    parts: Parts = []
    for whole, run in groupby(phrase, lambda token: token.content != "prose" and token.kind):
        group = list(run)
        if whole and whole != "text":
            parts.append(Code(whole, "".join(token.raw for token in group)))
        else:
            parts += map(_part, group)
    return parts


def _trimmed(run: list[Token]) -> list[Token]:
    """A run without the space at its edges, which keeps its bytes."""
    if run and run[0].kind == "text":
        raw = run[0].raw.lstrip(" \t\n")
        run = [run[0]._replace(start=run[0].end - len(raw), raw=raw), *run[1:]]
    if run and run[-1].kind == "text":
        run = [*run[:-1], run[-1]._replace(raw=run[-1].raw.rstrip(" \t\n"))]
    return [token for token in run if token.raw]


def _may_have_units(token: Token) -> bool:
    """Whether a token is a start tag that may have attributes which people read."""
    is_shown = token.content != "code" or token.tag == "textarea"
    has_attributes = token.tag[:1].isalpha() and "=" in token.raw
    return is_shown and has_attributes and bool(_MAY_BE_READABLE.search(token.raw.lower()))


def _block(text: str, run: list[Token], lines: Lines) -> Block:
    start, end = run[0].start, run[-1].end
    tags, located, structure, excluded = dict[str, _Tag](), [], [], []
    for token in run:
        if _may_have_units(token):
            if token.raw not in tags:
                tags[token.raw] = _Tag(token, lines.place(token.start))
            located.append((token.start, token.end))
        if token.kind != "text":
            structure.append(tags[token.raw].structure if token.raw in tags else token.raw)
        if token.content == "excluded" and not token.tag:
            excluded.append(Unit("", [token.raw], "skipped"))
    phrases = [
        (phrase[0].start, phrase[-1].end, Unit(lines.place(phrase[0].start), _parts(phrase)))
        for phrase in map(_trimmed, _phrases(run) if run[0].kind else ())
        if any(token.kind == "text" for token in phrase)
    ]

    def write() -> str:
        written = {raw: tag.write() for raw, tag in tags.items()}
        changes = [
            (first, last, _spell(unit.result, written))
            for first, last, unit in phrases
            if unit.result != unit.parts
        ]
        starts = [first for first, *_ in changes]
        for first, last in located:
            index = bisect_right(starts, first) - 1
            if index < 0 or changes[index][1] <= first:
                changes.append((first, last, written[text[first:last]]))
        return spliced(text, changes, start, end)

    units = [unit for *_, unit in phrases] + [unit for tag in tags.values() for unit in tag.units]
    return Block(start, end, units + excluded, write, sorted(structure))


def read_markup(text: str, job: Job, first_line: int, dialect: str = "html") -> Iterator[Block]:
    """Yield a block for each run of inline content, and for each other tag that has a unit."""
    lines = Lines(text, first_line)
    for inline, group in groupby(job.limited(tokens(text, job, dialect)), lambda t: bool(t.kind)):
        if inline:
            if (run := _trimmed(list(group))) and (block := _block(text, run, lines)).units:
                yield block
            continue
        for token in group:
            if not token.tag and token.content == "excluded":
                yield skipped_block("", token.raw, token.start)
            elif _may_have_units(token) and (block := _block(text, [token], lines)).units:
                yield block


def read(text: str, job: Job) -> Iterator[Block]:
    """Yield a page's blocks. A site generator's page may begin with front matter."""
    return front_matter.read_page(text, job, read_markup)
