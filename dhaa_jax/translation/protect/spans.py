"""Finding what is not language in a line: markup, and tokens that are code, paths or addresses.

These are the *protected spans*, which the model does not get. All else goes to it as it is
written, numbers and symbols too, and `checks.py` sees that those come through.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from dhaa_jax.text.sentences import Span
from dhaa_jax.text.words import UNSPACED
from dhaa_jax.translation.protect.markup import HAS_SYNTAX, Kind, Protected, find_markup

# In a masked text, these stand for a span that is a word, and for one that lies between words.
WORD, MARK = "\x01", "\x02"
# Words in some scripts touch the code beside them. The last of these ranges is Hangul.
_TOKEN = rf"(?:[^\s{UNSPACED}\uac00-\ud7af\uff00-\uffef“”„«»‹›—–…،؛।.]|\.(?<!\.\.\.)(?!\.\.))+"
_OPENING, _CLOSING = "\"'‘([¿¡", "\"'’)].,;:!?"
_CODE = r"""(?a)
    [\x01_\\@^`{}<>|] | \w= | =\w | ~[^\d$] | \w::\w | \w\(\) | [A-Z]{2}\(\w | \w\[ | §[a-z]
  | (?<![a-z])\*[\w.] | \w\*(?![a-z]) | [A-Za-z]\+[A-Za-z] | ^[-=*+~#&!]{2,}$     # *args, Ctrl+C
  | ^(?:[%$\#:][A-Za-z] | %\d(?![\d'’]|[.,]\d)) | [%$][(\[] | \$[A-Z]     # %name, $PATH, :min
  | ^(?:--\w | -[A-Za-z]{1,2}(?:$|/) | \.{0,2}/\w | \.[a-z]{2}) | /\w+/$        # --all, -v, /usr
  | [A-Za-z\d]{2}\.[a-z]{2} | [a-z]\.[a-z]{3} | [a-z]{3}\.[a-z]$                # a.org, main.c
  | \b[a-z]{2,}[A-Z][a-z] | \b(?=[a-f]*\d+[a-f]+\d)[\da-f]{7,}\b                # toString, 3fa9c21
"""
_QUOTED_CODE = re.compile(r"'[A-Za-z]'|\[[A-Z][A-Z\d]+\]")
_NUMBERED = re.compile(r"\$[1-9](?![.,]?\d)")
_FIRST_NUMBERED = re.compile(r"\$1(?![.,]?\d| [mbt]r?illion)")
# A word that is joined to a placeholder, as in "{name}'s" or "%s-based", is the model's.
_JOINED_WORD = re.compile(
    r"(?:[^\W\d_]+[-/'’])?\x01+(?:[-/][^\W\d_][a-zß-ÿ]{2,}|['’][a-z]+|st|nd|rd|th)?"
)
_FOOTNOTED = re.compile(
    rf"[(\"\x02]*[^\W\d_]{{4,}}[{re.escape(_CLOSING)}]*\x02|.*\d\x02+[A-Z][a-z]"
)


def between(spans: Sequence[Protected], start: int, end: int) -> list[Protected]:
    """The spans that start from `start` up to `end`."""
    return list(spans[bisect_left(spans, (start,)) : bisect_left(spans, (end,))])


def masked(text: str, spans: Sequence[Protected], offset: int = 0) -> str:
    """A text that lies at `offset` in its line, with a filler of the same length for each span."""
    parts, at = list[str](), 0
    for span in spans:
        filler = WORD if span.is_word else "\n" if span.kind == "block" else MARK
        parts += text[at : span.start - offset], filler * (span.end - span.start)
        at = span.end - offset
    return "".join(parts) + text[at:]


def _core(shape: str, start: int, end: int) -> Span:
    """A token without the punctuation around it, but with any brackets that it leaves open."""
    token = shape[start:end]
    first = end - len(token.lstrip(_OPENING + MARK))
    last = max(first, start + len(token.rstrip(_CLOSING + MARK)))
    for opening, closing in "()", "[]":
        unclosed = shape.count(opening, first, last) - shape.count(closing, first, last)
        while unclosed > 0 and (at := shape.find(closing, last, end)) >= 0:
            last, unclosed = at + 1, unclosed - 1
        while unclosed < 0 and (at := shape.rfind(opening, start, first)) >= 0:
            first, unclosed = at, unclosed + 1
    return first, last


def _code_in(text: str, shape: str, start: int, end: int) -> Iterator[Protected]:
    """The span, if any, of a token that has no tag inside it."""
    first, last = _core(shape, start, end)
    core, is_code = shape[first:last], re.compile(_CODE, re.VERBOSE).search
    kind: Kind = "placeholder" if core[:1] in "%$:@" and len(core) > 1 else "literal"
    if _NUMBERED.fullmatch(core):  # which is a price, unless the line's arguments count from $1
        found = _FIRST_NUMBERED.search(shape, max(0, first - 500), last + 500)
    elif core.strip(WORD) and _JOINED_WORD.fullmatch(core):
        found = None
    else:
        found = is_code(core) or _QUOTED_CODE.match(shape, max(start, first - 1), last + 1)
    # Straight single quotes and square brackets around code are a part of it, as in ''{0}''.
    while found and first > start and shape[first - 1] + shape[last:end][:1] in ("''", "[]"):
        first, last = first - 1, last + 1
    if found:
        yield Protected(first, last, kind, text[first:last])


def _with_tags(start: int, end: int, tags: list[Protected]) -> Span | None:
    """A token's core, widened until the tags in it balance; None if the token's tags cannot."""
    by_start = {tag.start: tag for tag in tags}
    for tag in between(tags, start, end):
        if tag.partner not in by_start:
            return None
        start, end = min(start, tag.partner), max(end, by_start[tag.partner].end)
    inside = between(tags, start, end)
    return (start, end) if all(start <= (tag.partner or 0) < end for tag in inside) else None


def _token_spans(
    text: str, shape: str, start: int, end: int, markup: list[Protected]
) -> Iterator[Protected]:
    """What is protected in a token. `markup` is what lies in it."""
    tags, (first, last) = [span for span in markup if span.kind == "tag"], _core(shape, start, end)
    # H<sub>2</sub>O and @<span>name</span> are each one token, and word<sup>1</sup> is two.
    if (
        between(tags, first, last)
        and re.search(r"[\d@#\x01]", shape[first:last])
        and not _FOOTNOTED.match(shape[start:end][:200])
        and (whole := _with_tags(first, last, tags))
    ):
        yield Protected(*whole, "literal", text[slice(*whole)])
        return
    for piece in re.compile(f"[^{MARK}]+").finditer(shape, start, end):
        around = [tag for tag in tags if piece.start() == tag.end or piece.end() == tag.start]
        is_enclosed = len(around) == 2 and around[0].partner == around[1].start
        if is_enclosed and piece[0].isdigit() and around[0].start > first:  # a footnote's number
            note = around[0].start, around[1].end
            yield Protected(*note, "note", text[slice(*note)])
        else:
            yield from _code_in(text, shape, *piece.span())


def find_protected(text: str) -> list[Protected]:
    """The spans of a line that are not language, in order. None overlap."""
    if not HAS_SYNTAX.search(text):
        return []
    markup, spans, taken = find_markup(text), list[Protected](), set[Protected]()
    shape = masked(text, markup)
    for token in re.finditer(_TOKEN, shape):
        if token[0].isalpha() and token[0][1:].islower():
            continue
        for span in _token_spans(text, shape, *token.span(), between(markup, *token.span())):
            inside = between(markup, span.start, span.end)
            kinds = {construct.kind for construct in inside}
            if "message" not in kinds:  # An ICU message stays a span of its own.
                taken.update(inside)
                spans.append(span._replace(kind="placeholder") if "placeholder" in kinds else span)
    return sorted(spans + [span for span in markup if span not in taken])
