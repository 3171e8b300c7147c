"""Putting tags back around the words that translate their words, and notes beside theirs.

Pairs of tags keep their nesting, and sibling pairs follow their words even if those change order.
A tag with no partner in its sentence divides its level in two, so it keeps its place among the
other tags.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from dhaa_jax.text.alignment import Alignment
from dhaa_jax.text.sentences import Span
from dhaa_jax.text.tokens import SLOTS
from dhaa_jax.translation.protect.markup import Protected
from dhaa_jax.translation.protect.spans import MARK

_STOP = re.compile(r"[.,;:!?]+(?: |$)")


@dataclass(eq=False)
class InlineTag:
    """A pair of tags around the source tokens `first` to `last`, or a lone mark before `first`.

    `text` and `closing` are what is written for it. A lone mark clings to the next word if it
    `opens`, and else to the last one; `gap` is the space between it and that word. An
    `ordered` mark, which is a tag without a partner, keeps its place among its siblings.
    """

    text: str
    first: int
    last: int
    opens: bool = True
    gap: str = ""
    ordered: bool = False
    closing: str = ""
    children: list["InlineTag"] = field(default_factory=list)


def without_marks(text: str) -> tuple[str, list[int]]:
    """The text without its marks and the spaces that they leave over, and each mark's offset."""
    kept, offsets = "", list[int]()
    for part in text.split(MARK):
        if _STOP.match(part):
            kept = kept.rstrip()
            offsets = [min(offset, len(kept)) for offset in offsets]
        kept += part.lstrip() if kept[-1:] in ("", " ") else part
        offsets.append(len(kept))
    return kept.rstrip(), offsets[:-1]


def _lone_mark(line: str, mark: Protected, text: str, before: int, after: int) -> InlineTag:
    """A mark with no partner. Tokens `before` and `after` differ only if it is inside a word."""
    left, right = line[mark.start - 1 : mark.start], line[mark.end : mark.end + 1]
    closes = mark.text.startswith(("</", "]"))
    if mark.kind == "tag":
        opens = not closes and bool(right.strip()) and right not in ".,;:!?)"
    else:
        opens = right.isalnum() and (before != after or not left.isalnum())
    index = before if opens else after
    gap = " " if left.isspace() and not (opens or closes) else ""
    return InlineTag(text, index, index, opens, gap, ordered=mark.kind == "tag")


def _tag_tree(
    line: str, marks: list[tuple[Protected, str, int]], alignment: Alignment
) -> list[InlineTag]:
    """The tree of a sentence's marks, each given with its text and its offset in the source."""
    spans, starts = alignment.source.spans, {mark.start for mark, _, _ in marks}
    root = InlineTag("", 0, len(spans))
    stack = [root]
    for mark, text, offset in marks:
        before = sum(end <= offset for _, end in spans)
        after = sum(start < offset for start, _ in spans)
        if mark.partner not in starts:
            stack[-1].children.append(_lone_mark(line, mark, text, before, after))
        elif mark.start < (mark.partner or 0):
            stack[-1].children.append(InlineTag(text, before, before))
            stack.append(stack[-1].children[-1])
        else:
            stack[-1].closing, stack[-1].last = text, after
            stack.pop()
    return root.children


class _Placer:
    """Lists each tag's text with its offset in the translation, in the order of writing."""

    def __init__(self, alignment: Alignment, is_function_word: Callable[[str], bool]) -> None:
        self._alignment, self._is_function_word = alignment, is_function_word
        self._source, self._target = alignment.source, alignment.target

    def _trimmed(self, tag: InlineTag, start: int, end: int) -> tuple[int, int]:
        """Leave out punctuation, articles and prepositions at an edge where the source has none."""
        source, target = self._source, self._target
        words = source.is_word[tag.first : tag.last].sum()

        def is_stray(t: int, s: int) -> bool:
            if not target.is_word[t] or SLOTS.match(target.texts[t]):
                return target.texts[t] not in source.texts[tag.first : tag.last]
            is_extra = target.is_word[start:end].sum() > words
            return (
                is_extra
                and self._is_function_word(target.texts[t])
                and not self._is_function_word(source.texts[s])
            )

        while end - start > 1 and is_stray(start, tag.first):
            start += 1
        while end - start > 1 and is_stray(end - 1, tag.last - 1):
            end -= 1
        return start, end

    def _ranges(self, pairs: list[InlineTag], low: int, high: int) -> dict[InlineTag, Span]:
        """A range of tokens for each pair that can have one. The surest goes first."""
        ranges, free, project = {}, [(low, high)], self._alignment.project
        if low == high:
            return {}
        for tag in sorted(pairs, key=lambda tag: -project(tag.first, tag.last, low, high)[0]):
            if not free:
                break
            (_, start, end), gap = max((project(tag.first, tag.last, *gap), gap) for gap in free)
            start, end = self._trimmed(tag, start, end)
            word = self._target.texts[start]
            if SLOTS.match(word) and word not in self._source.texts[tag.first : tag.last]:
                continue  # All that is left is a span from outside the pair.
            ranges[tag] = start, end
            free.remove(gap)
            free += [(a, b) for a, b in ((gap[0], start), (end, gap[1])) if a < b]
        return ranges

    def _lone(self, tag: InlineTag, gap: int) -> tuple[int, str]:
        """The offset and the text of a tag that goes before the target token `gap`."""
        spans = self._target.spans
        if gap == 0 or (tag.opens and gap < len(spans)):
            return spans[gap][0] if spans else 0, tag.text + tag.gap
        return spans[gap - 1][1], tag.gap + tag.text

    def _gap(self, tag: InlineTag, low: int, high: int) -> int:
        """The target token before which a lone mark goes. One at either end stays at that end."""
        left = len(self._source) - tag.first
        same_end = left == 0 or (
            left == 1 and not (self._source.is_word[-1] or self._target.is_word[-1:].all())
        )
        if tag.first == 0 or same_end:
            return low if tag.first == 0 else max(low, min(high, len(self._target) - left))
        anchor = tag.first if tag.opens else tag.first - 1
        if not tag.ordered and low < high and self._source.is_word[anchor]:
            _, start, end = self._alignment.project(anchor, anchor + 1, low, high)
            return start if tag.opens else end
        return self._alignment.boundary(tag.first, low, high, 1 if tag.opens else -1)

    def _section(
        self, tags: list[InlineTag], words: int, low: int, high: int
    ) -> Iterator[tuple[int, str]]:
        """Place siblings that may change order. Their parent has that many source `words`."""
        pairs = [tag for tag in tags if tag.closing and tag.first < tag.last]
        ranges = self._ranges(pairs, low, high)
        found = self._target.is_word[low:high].nonzero()[0].tolist()
        for tag in pairs:
            # A pair around all of its parent's words is around all of their translation.
            if found and self._source.is_word[tag.first : tag.last].sum() == words > 0:
                start, end = ranges.get(tag, (high, low))
                ranges = {tag: (min(start, low + found[0]), max(end, low + found[-1] + 1))}
        for tag in tags:
            if tag not in ranges:
                gap = self._gap(tag, low, high)
                gap = next((a if tag.opens else b for a, b in ranges.values() if a < gap < b), gap)
                ranges[tag] = gap, gap
        for tag in sorted(tags, key=lambda tag: ranges[tag]):
            start, end = ranges[tag]
            yield self._lone(tag, start)
            if tag.closing:
                yield from self.level(tag.children, tag.first, tag.last, start, end)
                yield self._target.spans[end - 1][1] if start < end else 0, tag.closing

    def level(
        self, tags: list[InlineTag], first: int, last: int, low: int, high: int
    ) -> Iterator[tuple[int, str]]:
        """Place the tags among source tokens `first` to `last` in target tokens `low` to `high`."""
        words = int(self._source.is_word[first:last].sum())
        dividers = [i for i, tag in enumerate(tags) if tag.ordered]
        for before, i in pairwise([-1, *dividers, len(tags)]):
            gap = self._gap(tags[i], low, high) if i < len(tags) else high
            yield from self._section(tags[before + 1 : i], words, low, gap)
            if i < len(tags):
                yield self._lone(tags[i], gap)
            low = gap


def with_tags(
    text: str,
    line: str,
    marks: list[tuple[Protected, str, int]],
    alignment: Alignment,
    is_function_word: Callable[[str], bool],
) -> tuple[str, int]:
    """The alignment's target `text` with its marks in place, and how many pairs are now empty."""
    placer, parts, at = _Placer(alignment, is_function_word), list[str](), 0
    tags = _tag_tree(line, marks, alignment)
    for place, written in placer.level(tags, 0, len(alignment.source), 0, len(alignment.target)):
        parts += text[at:place], written
        at = max(at, place)
    text, slots = "".join(parts) + text[at:], {mark.start: token for mark, token, _ in marks}
    return text, sum(
        token + slots[mark.partner] in text
        for mark, token, _ in marks
        if mark.partner in slots and any(map(str.isalpha, line[mark.end : mark.partner]))
    )
