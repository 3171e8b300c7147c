"""What an engine does: token ids and head counts in, hypotheses and scores out."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.text.tokens import TokenIds

# A source token is unattended if all the steps of a translation together gave it less attention.
UNATTENDED = 0.3


class SearchOptions(NamedTuple):
    """How to search. A hypothesis scores logp / length ** `length_penalty`.

    The `num_hypotheses` best are returned. At each step, beam search drops every hypothesis that
    is more than `margin` behind the best in log-probability. Greedy search, with a `beam` of 1, is
    faster if not `scored`, but its scores then mean nothing.

    With `attention`, the result holds each hypothesis's attention to its source. With `coverage`,
    it holds the number of source tokens that each hypothesis left unattended.

    Unless `recombine` is 0, a hypothesis whose last so many tokens are those of a better one is
    merged into that one. The two would go on alike, so the worse would only take up a place.
    """

    beam: int
    length_penalty: float = 1.0
    num_hypotheses: int = 1
    scored: bool = True
    margin: float = math.inf
    attention: bool = False
    recombine: int = 0
    coverage: bool = False


def alignment_layer(spec: ModelSpec) -> int:
    """The decoder layer whose cross-attention is read as an alignment.

    It is the spec's guided layer, or else the one that is two thirds of the way up.
    """
    return spec.decoder_layers * 2 // 3 if spec.guided_layer is None else spec.guided_layer


def finite_or_none(margin: float) -> float | None:
    """Give None for an infinite margin, since JSON has no infinity."""
    return margin if margin < math.inf else None


class Hypotheses(NamedTuple):
    """For each source, up to `num_hypotheses` lists of ids without the end marker, best first.

    `scores` is [sources, num_hypotheses], with -inf where a source has fewer; each has one.

    If `SearchOptions.attention` is set, `attention[i][k]` is float32 [len(tokens[i][k]) + 1, length
    of source i]. Row t is the cross-attention in `alignment_layer`, at the step that wrote token t:
    a guided layer's first head, or else the mean of the heads in use. The last row is the end
    marker's step, or zeros for a hypothesis that was cut off at the length limit. `attention[i]`
    is None for a source that `Engine.search` was told to leave out.

    If `SearchOptions.coverage` is set, `unattended` is shaped like `scores`. It counts the source's
    tokens whose attention, summed over the hypothesis's tokens, is below `UNATTENDED`. The model's
    prefix and the end markers of both sides are left out.

    If `SearchOptions.scored` is set, two measures of confidence are given:

    - `least_log_probability`, shaped like `scores`, is the lowest log-probability of any token of
      each hypothesis, the end marker included.
    - `gap`, [sources], is never negative. In beam search it is the best score minus that of the
      second best hypothesis that finished or, if no other did, of the best one that was unfinished
      at the last step. A merged hypothesis counts as finishing with the one that it was merged
      into, as far behind it as it was. In greedy search it is the least margin, over all steps,
      between the log-probabilities of the chosen token and of the likeliest other token that was
      allowed. The first is divided by the length penalty and the second is not, so their scales
      differ.
    """

    tokens: list[list[list[int]]]
    scores: np.ndarray
    attention: list[Any] | None = None
    least_log_probability: np.ndarray | None = None
    gap: np.ndarray | None = None
    unattended: np.ndarray | None = None


def from_full_attention(
    found: Hypotheses, options: SearchOptions, attend: np.ndarray | None, prefix: int
) -> Hypotheses:
    """Give what a search asked for, from hypotheses that all have their attention.

    This is for an engine that cannot count unattended tokens, or choose sources, as it searches.
    `prefix` is the number of tokens that the model puts before each source.
    """
    if found.attention is None:
        return found
    if options.coverage:
        counts = np.zeros(found.scores.shape, int)
        for i, arrays in enumerate(found.attention):
            for k, weights in enumerate(arrays):
                counts[i, k] = (weights[:-1, prefix:-1].sum(0) < UNATTENDED).sum()
        found = found._replace(unattended=counts)
    if not options.attention:
        return found._replace(attention=None)
    if attend is None:
        return found
    pairs = zip(found.attention or (), attend, strict=True)
    return found._replace(attention=[arrays if wanted else None for arrays, wanted in pairs])


def in_source_order(
    parts: list[tuple[np.ndarray, Hypotheses]], options: SearchOptions
) -> Hypotheses:
    """Join the results of groups of sources, each given with its sources' indices.

    The fields that `options` does not ask for are None in the result.
    """
    order = np.argsort(np.concatenate([np.zeros(0, int), *(members for members, _ in parts)]))
    groups = [found for _, found in parts]

    def lists(field: str) -> list[Any]:
        items = [item for found in groups for item in getattr(found, field)]
        return [items[i] for i in order.tolist()]

    def array(field: str, *shape: int) -> np.ndarray:
        return np.concatenate([np.zeros((0, *shape)), *(getattr(g, field) for g in groups)])[order]

    return Hypotheses(
        lists("tokens"),
        array("scores", options.num_hypotheses),
        lists("attention") if options.attention else None,
        array("least_log_probability", options.num_hypotheses) if options.scored else None,
        array("gap") if options.scored else None,
        array("unattended", options.num_hypotheses).astype(int) if options.coverage else None,
    )


class Engine(Protocol):
    """A search back end for one model. Threads may share it; `concurrency` keep it busy."""

    name: str
    concurrency: int

    def chunk_count(self, characters: int, options: SearchOptions) -> int:
        """The number of calls of `search` over which to divide this many characters of text."""

    def search(
        self,
        sources: TokenIds,
        heads: np.ndarray,
        options: SearchOptions,
        attend: np.ndarray | None = None,
    ) -> Hypotheses:
        """Translate each source with its own number of heads, whatever else is in the batch.

        `attend` is a mask of the sources for which `options.attention` holds; by default all.
        """
