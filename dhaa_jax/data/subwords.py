"""Subword sampling: the same text in smaller pieces.

SentencePiece's own sampler draws from a generator of the process, which a resumed run cannot set.
"""

import numpy as np

from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.text.vocabulary import Vocabulary


def _halves(vocabulary: Vocabulary) -> np.ndarray:
    """For each id, the two commonest pieces that spell it; or -1 where no two do."""
    ids = {piece: i for i, piece in enumerate(vocabulary.pieces())}
    halves = np.full((len(ids), 2), -1, np.int32)
    for piece, i in ids.items():
        cuts = [(piece[:at], piece[at:]) for at in range(1, len(piece)) if piece[0] != "<"]
        if ways := [(ids[a], ids[b]) for a, b in cuts if a in ids and b in ids]:
            halves[i] = min(ways, key=sum)
    return halves


def sampled(
    sentences: TokenIds, vocabulary: Vocabulary, share: float, rng: np.random.RandomState
) -> TokenIds:
    """The sentences with a `share` of their pieces cut in two."""
    halves = _halves(vocabulary)[sentences.ids]
    cut = (rng.random_sample(len(halves)) < share) & (halves[:, 0] >= 0)
    halves[~cut, 0], halves[~cut, 1] = sentences.ids[~cut], -1
    lengths = sentences.lengths + np.add.reduceat(cut, sentences.starts, dtype=np.int32)
    return TokenIds(halves[halves >= 0], lengths)
