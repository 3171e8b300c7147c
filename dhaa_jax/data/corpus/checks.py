"""Warnings about a corpus that reads well, but from which a model would learn the wrong thing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, islice

import numpy as np

from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.errors import warn
from dhaa_jax.text.identify import language_probabilities
from dhaa_jax.text.languages import source_language
from dhaa_jax.text.words import LETTERS, UNSPACED

PAIRS_CHECKED = 2000
_WORD = re.compile(f"[{UNSPACED}]|[^\\W{UNSPACED}]+")
_MAX_SHIFT, _MAX_WORDS = 3, 50
_FEW_PAIRS = 2000
_USELESS_BLEU, _USELESS_CHRF = 5, 30
_LETTERS_TO_IDENTIFY, _LINES_IDENTIFIED = 80, 40
# The identifier often takes one language of such a group for another.
_ALIKE = "bs hr sr sh", "id ms", "da nb nn no", "zh yue wuu", "ar ary arz", "fil tl", "fa prs"


def _word_pairs_by_shift(pairs: Sequence[Pair]) -> dict[int, int]:
    """For each shift of the targets by some lines, count the word pairs that mostly co-occur."""
    from scipy.sparse import csr_array  # slow to import

    def incidence(side: int) -> csr_array:
        columns: dict[str, int] = defaultdict(count().__next__)
        words = (_WORD.findall(pair[side].lower())[:_MAX_WORDS] for pair in pairs)
        rows = [sorted({columns[word] for word in line}) for line in words]
        indices = np.array([column for row in rows for column in row], int)
        starts = np.cumsum([0, *map(len, rows)])
        return csr_array((np.ones(len(indices)), indices, starts), (len(rows), len(columns)))

    sources, targets, result = incidence(0), incidence(1), {}
    for shift in sorted(range(-_MAX_SHIFT, _MAX_SHIFT + 1), key=abs):
        shared = (sources.T @ targets[np.roll(np.arange(len(pairs)), -shift)]).tocoo()
        dice = 2 * shared.data / (sources.sum(0)[shared.row] + targets.sum(0)[shared.col])
        result[shift] = int(((shared.data >= 3) & (dice >= 0.6)).sum())
    return result


def misalignment(pairs: Sequence[Pair]) -> str | None:
    """A message if the sources match the targets of nearby lines better than their own."""
    matches = _word_pairs_by_shift(pairs)
    shift = max(matches, key=lambda shift: matches[shift])
    if matches[shift] < 1.5 * matches[0] + 8:
        return None
    distance = "1 line" if abs(shift) == 1 else f"{abs(shift)} lines"
    direction = "later" if shift > 0 else "earlier"
    return f"the sides seem to be shifted: each source matches the target {distance} {direction}"


def _other_language(name: str, texts: list[str]) -> str | None:
    """The language that the texts are surely in, if it is not the one that `name` stands for."""
    named, text = source_language((name, "")), " ".join(LETTERS.findall(" ".join(texts).lower()))
    if not named or len(text.encode()) < _LETTERS_TO_IDENTIFY:
        return None
    chances = language_probabilities(text)
    found = next(iter(chances))
    are_alike = any({named, found} <= set(group.split()) for group in _ALIKE)
    is_sure = chances[found] > 0.9 and chances.get(named, 1) < 0.01
    return found if is_sure and not are_alike else None


def check_corpus(corpus: Corpus) -> None:
    """Warn if a corpus's sides are not in the languages that it names, or are shifted."""
    pairs = list(islice(corpus.pairs, PAIRS_CHECKED))
    spread = pairs[:: 1 + len(pairs) // _LINES_IDENTIFIED]
    faults = [
        f"the side named {name} seems to be in {found}"
        for side, name in enumerate(corpus.langs or ())
        if (found := _other_language(name, [pair[side][:200] for pair in spread]))
    ]
    if faults:
        warn(f"{corpus.name}: {', and '.join(faults)}; if so, correct its header or file names")
    if shifted := misalignment(pairs):
        warn(f"{corpus.name}: {shifted}")


def warn_if_useless(bleu: float, chrf: float, first: list[Pair], size: int, steps: int) -> None:
    """Warn, with the likely cause, if a finished run's validation scores show that it failed.

    The run took `steps` on `size` pairs, of which `first` are the first `PAIRS_CHECKED`.
    """
    if bleu >= _USELESS_BLEU or chrf >= _USELESS_CHRF:
        return
    cause = misalignment(first)
    if not cause and size < _FEW_PAIRS:
        cause = f"{size:,} pairs are too few; add thousands, or fine-tune a model with --init"
    elif not cause:
        cause = (
            f"{steps:,} steps were too few, or the pairs are not translations of each other; "
            "`dhaa data` shows some"
        )
    warn(
        f"this model hardly translates (BLEU {bleu:.1f}, chrF {chrf:.1f} on the validation pairs). "
        f"Likely cause: {cause}"
    )
