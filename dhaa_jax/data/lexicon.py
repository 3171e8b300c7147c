"""Which words translate each other, judged by the pairs that they share."""

import re
from collections import defaultdict
from itertools import count

import numpy as np
from scipy.sparse import csr_array

from dhaa_jax.data.pair_file import Pair

WORD = re.compile(r"(?<![\w'’-])[^\W\d_]{3,}(?![\w'’-])")
_MOST_PAIRS, _LEAST_SHARED, _LEAST_DICE = 100_000, 3, 0.3
# Words in a larger share of the sentences are grammar, and not terms.
_COMMONEST = 0.02


def _incidence(texts: list[str]) -> tuple[csr_array, list[str]]:
    """A row for each text, with a 1 in the column of each word that it has in lower case."""
    columns: dict[str, int] = defaultdict(count().__next__)
    rows = [
        [columns[word] for word in dict.fromkeys(WORD.findall(text)) if word.islower()]
        for text in texts
    ]
    starts = np.cumsum([0, *map(len, rows)])
    indices = np.array([column for row in rows for column in row], np.int64)
    shape = len(texts), len(columns)
    return csr_array((np.ones(len(indices), np.int32), indices, starts), shape), list(columns)


def learn_lexicon(pairs: list[Pair]) -> dict[str, list[str]]:
    """Each source word's translations, the likeliest first, by Dice's coefficient."""
    pairs = list(dict.fromkeys(pairs[:_MOST_PAIRS]))
    (source, source_words), (target, target_words) = (
        _incidence([pair[side] for pair in pairs]) for side in (0, 1)
    )
    shared = (source.T @ target).tocoo()
    counts = source.sum(0)[shared.row], target.sum(0)[shared.col]
    dice = 2 * shared.data / (counts[0] + counts[1])
    rare = np.maximum(*counts) <= max(_COMMONEST * len(pairs), 100)
    kept = np.flatnonzero(rare & (shared.data >= _LEAST_SHARED) & (dice >= _LEAST_DICE))
    lexicon: dict[str, list[str]] = {}
    for i in kept[np.lexsort((shared.col[kept], shared.row[kept], -dice[kept]))].tolist():
        lexicon.setdefault(source_words[shared.row[i]], []).append(target_words[shared.col[i]])
    return lexicon
