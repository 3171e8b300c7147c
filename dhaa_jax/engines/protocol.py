"""What an engine does: token ids and head counts in, hypotheses and scores out."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from dhaa_jax.text.tokens import TokenIds


class SearchOptions(NamedTuple):
    """A hypothesis scores logp / length ** `length_penalty`; the `keep` best are given.

    At each step, beam search drops what is more than `margin` behind the best in log-probability.
    Greedy search, with a `beam` of 1, is faster if not `scored`. Its scores then mean nothing.
    """

    beam: int
    length_penalty: float = 1.0
    num_hypotheses: int = 1
    scored: bool = True
    margin: float = math.inf


def finite_or_none(margin: float) -> float | None:
    """A margin as JSON holds it, which has no infinity."""
    return margin if margin < math.inf else None


class Hypotheses(NamedTuple):
    """For each source, from one to `keep` lists of ids without the end marker, best first.

    `scores` is [sources, keep], with -inf where there are fewer.
    """

    tokens: list[list[list[int]]]
    scores: np.ndarray


class Engine(Protocol):
    """Made from one `Model`. Threads may share it, and `concurrency` of them keep it busy."""

    name: str
    concurrency: int

    def chunk_count(self, characters: int, options: SearchOptions) -> int:
        """Into how many chunks, each for one call of `search`, so much text is best divided."""

    def search(self, sources: TokenIds, heads: np.ndarray, options: SearchOptions) -> Hypotheses:
        """Translate each source with its own number of heads, whatever else is in the batch."""
