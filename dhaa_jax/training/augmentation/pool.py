"""Augmenting encoded pairs. The result depends on the pairs and the seed alone.

Subword sampling is done here, since SentencePiece's sampler draws from a process-wide random
generator, which a resumed run cannot set.
"""

from collections.abc import Sequence

import numpy as np

from dhaa_jax.data.batching.encoding import EncodedPairs, encode_pairs
from dhaa_jax.model.settings.schema import AugmentConfig
from dhaa_jax.text.mapped_vocabulary import StackedVocabulary
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training.augmentation.alterations import (
    IN_ORDER,
    Alterations,
    Knowledge,
    learn_knowledge,
)

_KNOWLEDGE_SAMPLE = 200_000


def _alters_text(config: AugmentConfig) -> bool:
    return any(getattr(config, name) for name in IN_ORDER)


def knowledge_of(pairs: EncodedPairs, vocabulary: Vocabulary, config: AugmentConfig) -> Knowledge:
    """What augmentation needs to know of a corpus, from a fixed sample of its first epoch."""
    if not _alters_text(config):
        return learn_knowledge([], config)
    chosen = np.random.RandomState(0).permutation(pairs.epoch(0))[:_KNOWLEDGE_SAMPLE]
    return learn_knowledge(pairs.take(chosen).decode(vocabulary), config)


def _replaced(old: EncodedPairs, places: np.ndarray, new: EncodedPairs, limit: int) -> EncodedPairs:
    """Put each new pair in its place, unless it is longer than `limit`."""
    index, fitting = np.arange(len(old)), new.no_longer_than(limit)
    index[places[fitting]] = len(old) + fitting
    return EncodedPairs.joined([old, new]).take(index)


class Augmenter:
    """Augments pairs, keeping their order. No change takes a pair past `max_length`."""

    def __init__(
        self, vocabulary: Vocabulary, config: AugmentConfig, knowledge: Knowledge, max_length: int
    ) -> None:
        self._vocabulary, self._config, self._max_length = vocabulary, config, max_length
        self._alterations = Alterations(knowledge, vocabulary.has_slots)
        self._halves = piece_halves(vocabulary) if config.subwords else None

    def __call__(self, pairs: EncodedPairs, seed: Sequence[int]) -> EncodedPairs:
        rng = np.random.RandomState(seed)
        if _alters_text(self._config):
            texts = pairs.decode(self._vocabulary)
            altered = self._alterations.apply(texts, self._config, int(rng.randint(2**31)))
            places = [i for i, pair in enumerate(altered) if pair != texts[i]]
            new = encode_pairs((altered[i] for i in places), self._vocabulary)
            pairs = _replaced(pairs, np.array(places, int), new, self._max_length)
        if self._halves is not None:
            sides, share = (pairs.sources, pairs.targets), self._config.subwords
            sources, targets = (sampled(side, self._halves, share, rng) for side in sides)
            new = EncodedPairs(sources, targets)
            pairs = _replaced(pairs, np.arange(len(pairs)), new, self._max_length)
        return pairs


def piece_halves(vocabulary: Vocabulary) -> np.ndarray:
    """For each piece, find the two commonest pieces that spell it, or -1 if there are none."""
    pieces = vocabulary.pieces()
    halves = np.full((len(pieces), 2), -1, np.int32)
    # Where each language has its own ids, a piece's halves must be of its language.
    boundary = vocabulary.side_sizes[0] if isinstance(vocabulary, StackedVocabulary) else 0
    for side in (range(boundary), range(boundary, len(pieces))):
        ids = {pieces[i]: i for i in side}
        for piece, i in ids.items():
            cuts = [(piece[:at], piece[at:]) for at in range(1, len(piece)) if piece[0] != "<"]
            if ways := [(ids[a], ids[b]) for a, b in cuts if a in ids and b in ids]:
                halves[i] = min(ways, key=sum)
    return halves


def sampled(
    sentences: TokenIds, halves: np.ndarray, share: float, rng: np.random.RandomState
) -> TokenIds:
    """Split a random `share` of the sentences' pieces into their `piece_halves`."""
    halves = halves[sentences.ids]
    cut = (rng.random_sample(len(halves)) < share) & (halves[:, 0] >= 0)
    halves[~cut, 0], halves[~cut, 1] = sentences.ids[~cut], -1
    lengths = sentences.lengths + np.add.reduceat(cut, sentences.starts, dtype=np.int32)
    return TokenIds(halves[halves >= 0], lengths)
