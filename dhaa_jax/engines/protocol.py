"""What an engine does: token ids and head counts in, hypotheses and scores out."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from dhaa_jax.text.tokens import TokenIds


class SearchOptions(NamedTuple):
    """How to search. A hypothesis scores logp / length ** `length_penalty`.

    The `num_hypotheses` best are returned. At each step, beam search drops every hypothesis that
    is more than `margin` behind the best in log-probability. Greedy search, with a `beam` of 1, is
    faster if not `scored`, but its scores then mean nothing.
    """

    beam: int
    length_penalty: float = 1.0
    num_hypotheses: int = 1
    scored: bool = True
    margin: float = math.inf


def finite_or_none(margin: float) -> float | None:
    """Give None for an infinite margin, since JSON has no infinity."""
    return margin if margin < math.inf else None


class Hypotheses(NamedTuple):
    """For each source, up to `num_hypotheses` lists of ids without the end marker, best first.

    `scores` is [sources, num_hypotheses], with -inf where a source has fewer; each has one.
    """

    tokens: list[list[list[int]]]
    scores: np.ndarray


class Engine(Protocol):
    """A search back end for one model. Threads may share it; `concurrency` keep it busy."""

    name: str
    concurrency: int

    def chunk_count(self, characters: int, options: SearchOptions) -> int:
        """The number of calls of `search` over which to divide this many characters of text."""

    def search(self, sources: TokenIds, heads: np.ndarray, options: SearchOptions) -> Hypotheses:
        """Translate each source with its own number of heads, whatever else is in the batch."""
