"""Word alignment, from where the decoder attended as it wrote a translation.

The model reads and writes other text than the user's: stand-ins replace spans, and its output is
then repaired. So each side's tokens are matched to those of the model's text by a diff, and the
attention is carried across.

Nothing here multiplies matrices. NumPy would wake the threads of its BLAS, which then spin for a
tenth of a second on the cores that the engine needs.
"""

from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dhaa_jax.text.sentences import Span
from dhaa_jax.text.tokens import slot
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.text.words import find_words_and_symbols

# A token that both sides have counts as this many attended ones.
_VERBATIM_WEIGHT = 4.0
# The share of a target word's weight that must be on a span for the word to be in its translation.
_INSIDE = 0.45
_SHORT_WORD = 3
_FIRST_SLOT = slot(0)
_FEW_CHANGES = 3  # Lists of one length that differ in so few tokens are matched without a diff.


class Trace(NamedTuple):
    """One search's source and output ids, and its attention as [output + 1, source], if any.

    The source has no prefix, and ends with the end marker. `flags` are from decoding the output.
    `unattended` counts the source's tokens that got almost no attention, if that was asked for.
    """

    source: list[int]
    output: list[int]
    attention: np.ndarray | None
    flags: tuple[str, ...] = ()
    unattended: int = 0


class Tokens:
    """A text's words and symbols, in lower case, with their offsets."""

    def __init__(self, text: str) -> None:
        self.spans: list[Span] = [token.span() for token in find_words_and_symbols(text)]
        self.texts = [text[start:end].lower() for start, end in self.spans]

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def is_word(self) -> np.ndarray:
        """A mask of the words, numbers and slots."""
        return np.array([t[0].isalnum() or t >= _FIRST_SLOT for t in self.texts], bool)

    @cached_property
    def positions(self) -> np.ndarray:
        """How far into the text each token is, from 0 to 1, counting words."""
        return (self.is_word.cumsum() - self.is_word / 2) / max(1, self.is_word.sum())

    @cached_property
    def is_long(self) -> np.ndarray:
        """A mask of the slots, and of the words that are too long to be articles."""
        return np.array([len(t) > _SHORT_WORD or t >= _FIRST_SLOT for t in self.texts], bool)


def _summed_by_token(
    vocabulary: Vocabulary, ids: list[int], rows: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """The tokens that some pieces spell, and for each token the sum of its pieces' `rows`."""
    text, ends = vocabulary.spell(ids)
    tokens = Tokens(text)
    spans = np.array(tokens.spans, int).reshape(-1, 2)
    # A byte that continues a character belongs to that character.
    starts = np.minimum(np.append(0, ends[:-1])[: len(ends)], ends - 1)
    first, last = ends.searchsorted(spans[:, 0], "right"), starts.searchsorted(spans[:, 1])
    totals = np.vstack([np.zeros(rows.shape[1]), rows]).cumsum(0)
    return tokens.texts, totals[last] - totals[first]


def _carried(matrix: np.ndarray, theirs: list[str], ours: list[str]) -> np.ndarray:
    """A matrix with a row for each of their tokens, as one with a row for each of ours."""
    if len(ours) == len(theirs) and sum(map(str.__ne__, ours, theirs)) <= _FEW_CHANGES:
        return matrix
    carried = np.zeros((len(ours), matrix.shape[1]), np.float32)
    for _, a, b, c, d in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
        carried[a:b] = matrix[c:d] if b - a == d - c else matrix[c:d].sum(0)
    return carried


def _attention_by_token(
    vocabulary: Vocabulary, traces: Sequence[Trace]
) -> tuple[list[str], list[str], np.ndarray]:
    """The tokens that the model wrote and read, and its attention from those to these."""
    written, read, blocks = list[str](), list[str](), []
    for source, output, attention, *_ in traces:
        assert attention is not None
        rows, block = _summed_by_token(vocabulary, output, attention[:-1, -len(source) : -1])
        columns, block = _summed_by_token(vocabulary, source[:-1], block.T)
        blocks.append((len(written), len(read), block.T))
        written, read = written + rows, read + columns
    matrix = np.zeros((len(written), len(read)), np.float32)
    for row, column, block in blocks:
        matrix[row : row + len(block), column : column + block.shape[1]] = block
    return written, read, matrix


class Alignment:
    """`weights[t, s]` is how much target token t translates source token s.

    A row sums to 1, or to more for a token that is copied from the source. Without attention the
    tokens are taken to keep their order, and `is_guess` is true.
    """

    def __init__(
        self, vocabulary: Vocabulary, traces: Sequence[Trace], source: str, target: str
    ) -> None:
        self.source, self.target = Tokens(source), Tokens(target)
        self.is_guess = not traces or any(trace.attention is None for trace in traces)
        # The diagonal decides for a token that has no attention, such as one that a repair added.
        distance = (self.target.positions[:, None] - self.source.positions) * len(self.source)
        weights = 1e-7 / (0.01 + np.square(np.square(distance)))
        if not self.is_guess:
            written, read, attention = _attention_by_token(vocabulary, traces)
            attention = _carried(attention, written, self.target.texts)
            weights += _carried(attention.T, read, self.source.texts).T
        self.weights = weights / np.maximum(weights.sum(1, keepdims=True), 1e-30)
        self._add_verbatim()

    def _add_verbatim(self) -> None:
        """Link the slots, symbols, numbers and long words that both sides have equally often."""
        places: dict[str, list[int]] = {}
        counts = Counter(self.target.texts)
        for s, token in enumerate(self.source.texts):
            if token in counts and (len(token) > _SHORT_WORD or not token.isalpha()):
                places.setdefault(token, []).append(s)
        turns = {token: iter(at) for token, at in places.items() if len(at) == counts[token]}
        for t, token in enumerate(self.target.texts):
            if token in turns:
                self.weights[t] = 0
                self.weights[t, next(turns[token])] = 1 if token in ",.;:-'" else _VERBATIM_WEIGHT

    @cached_property
    def _links(self) -> np.ndarray:
        """The weights, with more for the one target word that best translates each source word.

        So a source word is translated by something, however little attention it got. An article
        attends to its noun, and must not be taken for that noun's translation.
        """
        source, target, links = self.source, self.target, self.weights.copy()
        claims = self.weights * target.is_word[:, None] * source.is_word
        claims *= np.where(target.is_long[:, None] | ~source.is_long, 1, 0.5)
        links[claims.argmax(0), np.arange(len(source))] += np.minimum(1, 2 * claims.max(0))
        return links

    def word_pairs(self) -> list[tuple[Span, Span]]:
        """For each word of the target, the source word that it translates most, and itself."""
        sources, targets = (np.flatnonzero(side.is_word) for side in (self.source, self.target))
        if not len(sources):
            return []
        best = sources[self.weights[np.ix_(targets, sources)].argmax(1)]
        return [
            (self.source.spans[s], self.target.spans[t]) for s, t in zip(best, targets, strict=True)
        ]

    def project(self, first: int, last: int, low: int, high: int) -> tuple[float, int, int]:
        """The best range of target tokens within `low` to `high` for a range of source tokens.

        Gives its score, start and end. The range is not empty, and `low` must be below `high`.
        """
        links = self._links[low:high]
        totals = np.append(0, np.cumsum(links[:, first:last].sum(1) - _INSIDE * links.sum(1)))
        scores = totals[1:] - np.minimum.accumulate(totals[:-1])
        end = int(scores.argmax()) + 1
        return float(scores.max()), low + int(totals[:end].argmin()), low + end

    def boundary(self, index: int, low: int, high: int, leaning: int = 0) -> int:
        """The gap from `low` to `high` in the target that is most like the one before `index`.

        Words near the gap count most. If `leaning` is -1 or 1, the word before or after it decides.
        """
        offsets = np.arange(len(self.source)) + 0.5 - index
        sides = -np.sign(offsets) / np.abs(2 * offsets) ** 0.5
        sides *= np.where(np.abs(offsets - leaning / 2) < 0.1, 3, 1)
        leanings = (self.weights[low:high] * sides).sum(1)
        return low + int(np.append(0, np.cumsum(leanings)).argmax())
