"""From a data config to what training needs: a vocabulary, token ids and held-out text."""

import warnings
from dataclasses import dataclass

import numpy as np

from dhaa_jax.config.schema import DataConfig
from dhaa_jax.data.corpus import Pair
from dhaa_jax.data.mixture import epoch_members, times_seen
from dhaa_jax.data.splits import sample
from dhaa_jax.errors import DhaaError, DhaaWarning
from dhaa_jax.model.model import LENGTH_SLACK
from dhaa_jax.progress import Progress, silent
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.text.vocabulary import Vocabulary

VOCABULARY_SAMPLE = 300_000


@dataclass(frozen=True)
class EncodedPairs:
    """Pairs as token ids. `weights` are the times that an epoch sees each, unless all are 1."""

    sources: TokenIds
    targets: TokenIds
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, index: np.ndarray) -> "EncodedPairs":
        """The pairs at `index`."""
        weights = None if self.weights is None else self.weights[index]
        return EncodedPairs(self.sources.take(index), self.targets.take(index), weights)

    def epoch(self, number: int) -> np.ndarray:
        """The indices of that epoch's pairs."""
        return np.arange(len(self)) if self.weights is None else epoch_members(self.weights, number)

    def tokens_in(self, epochs: int) -> int:
        """The target tokens of the first `epochs`."""
        if self.weights is None:
            return epochs * len(self.targets.ids)
        return int(times_seen(self.weights, epochs) @ self.targets.lengths)

    def no_longer_than(self, max_length: int) -> np.ndarray:
        """The indices of the pairs with at most `max_length` tokens on each side."""
        return np.flatnonzero(np.maximum(self.sources.lengths, self.targets.lengths) <= max_length)

    def length_ratio(self) -> float:
        """An r for which r * source length + LENGTH_SLACK covers 99.95% of the targets."""
        needed = (self.targets.lengths - LENGTH_SLACK) / self.sources.lengths
        return max(1.5, float(np.ceil(2 * np.quantile(needed, 0.9995)) / 2))


def learn_vocabulary(
    train: list[Pair], config: DataConfig, slots: bool = False, weights: np.ndarray | None = None
) -> Vocabulary:
    """A joint vocabulary from an epoch's pairs, or from a seeded sample of very many."""
    epoch = train if weights is None else [train[i] for i in epoch_members(weights, 0)]
    pairs = sample(epoch or train, VOCABULARY_SAMPLE, config.split_seed)
    return Vocabulary.train([text for pair in pairs for text in pair], config.vocab_size, slots)


def encode_pairs(
    pairs: list[Pair], vocabulary: Vocabulary, progress: Progress = silent
) -> EncodedPairs:
    """Encode both sides."""
    sources, targets = (vocabulary.encode([p[side] for p in pairs], progress) for side in (0, 1))
    return EncodedPairs(sources, targets)


def within_length(pairs: EncodedPairs, max_length: int) -> EncodedPairs:
    """Leave out the training pairs that are too long, and say so."""
    kept = pairs.no_longer_than(max_length)
    if len(kept) == len(pairs):
        return pairs
    fault = (
        f"{len(pairs) - len(kept):,} of {len(pairs):,} training pairs are longer than "
        f"data.max_length ({max_length} tokens)"
    )
    if not len(kept):
        raise DhaaError(f"{fault}; raise it with --set data.max_length=N")
    warnings.warn(f"{fault} and are left out", DhaaWarning, stacklevel=2)
    return pairs.take(kept)
