"""Greedy and beam search over a queue of sentences, in one compiled loop.

The loop has a fixed number of slots. A slot whose sentence ends takes the next one from the
queue, so short translations never wait for long ones. All slots write their cache at the same
index of a ring, and a hypothesis finds its past there through `backpointers`; nothing in the
cache is moved when beams are reordered or slots refilled.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from dhaa_jax.engines.jax.selection import best_continuations, top_k, without
from dhaa_jax.engines.protocol import SearchOptions


class DecodeStep(NamedTuple):
    """What a scorer is told at each step, for B slots and a ring of size T.

    `cursor` is the index of the ring to write at. Hypothesis k of slot b sees what beam j wrote at
    index t if backpointers[b, k, t] == j.
    """

    sentence: Int[Array, "B"]
    position: Int[Array, "B"]
    tokens: Int[Array, "B K"]
    cursor: Int[Array, ""]
    backpointers: Int[Array, "B K T"]


Scorer: TypeAlias = Callable[
    [Any, DecodeStep], tuple[Float[Array, "B K V"], Float[Array, "B K S"], Any]
]
"""From a cache and a step to the logits, the attention to the source, and the new cache."""


class TokenRules(NamedTuple):
    """The tokens that start and end a text, those never written, and the invisible ones."""

    bos: int
    eos: int
    banned: tuple[int, ...]
    blank: Bool[Array, "V"]


class Finished(NamedTuple):
    """Each sentence's R best translations, without the end marker, best first.

    Scores are length-normalised log-probabilities, and -inf where there were fewer than R.
    `path` is the beam that each translation was in at each step, if attention needs it.
    """

    tokens: Int[Array, "N R T"]
    lengths: Int[Array, "N R"]
    scores: Float[Array, "N R"]
    least_logp: Float[Array, "N R"]
    path: Int[Array, "N R T"] | None


class SearchResult(NamedTuple):
    """Each sentence's translations, with `gap` and `attention` as `Hypotheses` defines them."""

    finished: Finished
    gap: Float[Array, "N"]
    attention: Float[Array, "N R T+1 S"] | None


class BeamState(NamedTuple):
    """Each slot's sentence, its K live hypotheses, and its best finished ones."""

    sentence: Int[Array, "B"]
    position: Int[Array, "B"]
    tokens: Int[Array, "B K"]
    logp: Float[Array, "B K"]
    history: Int[Array, "B K T"]
    backpointers: Int[Array, "B K T"]
    best: Finished
    least_logp: Float[Array, "B K"]
    path: Int[Array, "B K T"] | None
    lead: Float[Array, "B K"]  # in log-probability, over the best hypothesis merged into each
    runner_up: Float[Array, "B"]  # the second best finished score
    gap: Float[Array, "B"]


def _where(rows: Bool[Array, "B"], new: Any, old: Any) -> Any:
    def choose(a: Array, b: Array) -> Array:
        return jnp.where(rows.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(choose, new, old)


def _finish(
    s: BeamState, logp: Float[Array, "B K"], penalty: Array, least_logp: Array
) -> BeamState:
    """Rank the live hypotheses, at these log-probabilities, among the finished ones.

    A log-probability of -inf leaves a hypothesis out. `penalty` is each slot's length penalty.
    """
    scores, merged = logp / penalty[:, None], (logp - s.lead).max(1) / penalty
    lengths = jnp.broadcast_to(s.position[:, None], scores.shape)
    new = Finished(s.history, lengths, scores, least_logp, s.path)
    both = jax.tree.map(lambda *pair: jnp.concatenate(pair, 1), s.best, new)
    _, chosen = top_k(both.scores, s.best.scores.shape[1])
    rows = jnp.arange(len(chosen))[:, None]
    second = jnp.maximum(merged, without(both.scores, chosen[:, :1]).max(1))
    return s._replace(
        best=jax.tree.map(lambda x: x.at[rows, chosen].get(mode="promise_in_bounds"), both),
        runner_up=jnp.maximum(s.runner_up, second),
    )


def _recombine(s: BeamState, count: int) -> BeamState:
    """Merge each hypothesis into the best one that ends in the same `count` tokens."""
    places = jnp.maximum(s.position[:, None, None] - 1 - jnp.arange(count)[None, None], 0)
    ends, rank = jnp.take_along_axis(s.history, places, 2, mode="clip"), jnp.arange(s.logp.shape[1])
    # merges[b, i, j] tells whether hypothesis j goes into the better hypothesis i.
    merges = (ends[:, :, None] == ends[:, None]).all(3) & (rank[:, None] < rank[None])[None]
    merges &= (s.logp > -jnp.inf)[:, None]
    behind = jnp.where(merges, s.logp[:, :, None] - s.logp[:, None], jnp.inf)
    return s._replace(
        logp=jnp.where(merges.any(1), -jnp.inf, s.logp), lead=jnp.minimum(s.lead, behind.min(2))
    )


def _advance(
    s: BeamState, logits: Array, max_lengths: Array, rules: TokenRules, options: SearchOptions
) -> tuple[BeamState, Bool[Array, "B"]]:
    """Extend each slot by one token, and tell which slots are done."""
    beam, steps = s.history.shape[1:]
    # Forbid empty output: mask EOS until a visible token is written, which the second must be.
    all_blank = (s.position[:, None] == 1) & jnp.asarray(rules.blank)[s.tokens]
    reserved, normalise = (*rules.banned, rules.eos), options.scored or beam > 1
    logp, parent, tokens, offsets, second_logp = best_continuations(
        logits, s.logp, reserved, rules.blank, all_blank, normalise
    )

    # A hypothesis finishes if its end marker ranks among the continuations, and within the margin.
    ended = offsets + logits[:, :, rules.eos]
    floor = jnp.maximum(logp[:, -1:], logp[:, :1] - options.margin)
    ended = jnp.where((s.position[:, None] > 0) & ~all_blank, ended, -jnp.inf)
    best_logp, end_logp = logp[:, 0], ended[:, 0]
    length = s.position + 1
    penalty = length.astype(jnp.float32) ** options.length_penalty
    ends = jnp.where(ended >= floor, ended, -jnp.inf)
    s = _finish(s, ends, penalty, jnp.fmin(s.least_logp, ended - s.logp))
    if beam > 1 and options.margin < math.inf:
        # The best finished text competes too, as if it had gone on at its own score.
        leader = jnp.maximum(logp[:, 0], s.best.scores[:, 0] * penalty)
        logp = jnp.where(logp >= leader[:, None] - options.margin, logp, -jnp.inf)

    def of_parents(past: Array) -> Array:
        index = parent.reshape(*parent.shape, *[1] * (past.ndim - 2))
        return jnp.take_along_axis(past, index, 1, mode="clip") if beam > 1 else past

    now = jnp.arange(steps)[None, None] == s.position[:, None, None]
    s = s._replace(
        position=length,
        tokens=tokens,
        logp=logp,
        history=jnp.where(now, tokens[:, :, None], of_parents(s.history)),
        backpointers=of_parents(s.backpointers),
        least_logp=jnp.fmin(of_parents(s.least_logp), logp - of_parents(s.logp)),
        path=jax.tree.map(of_parents, s.path),
        lead=of_parents(s.lead),
    )
    if beam > 1 and options.recombine:
        s = _recombine(s, options.recombine)

    any_finished = s.best.scores[:, 0] > -jnp.inf
    # A log-probability only falls, so this is the most that a live hypothesis could score.
    upper_bound = logp[:, 0] / max_lengths.astype(jnp.float32) ** options.length_penalty
    settled = any_finished if beam == 1 else s.best.scores[:, -1] >= upper_bound
    done = settled | (length >= max_lengths)
    unfinished = jnp.where((done & ~any_finished)[:, None], s.logp, -jnp.inf)
    s = _finish(s, unfinished, penalty, s.least_logp)
    # The gap is how close the search came to choosing another translation.
    if beam == 1:
        rival = jnp.maximum(second_logp, jnp.minimum(best_logp, end_logp))
        gap = jnp.minimum(s.gap, jnp.maximum(best_logp, end_logp) - rival)
    else:
        rival = jnp.where(s.runner_up > -jnp.inf, s.runner_up, best_logp / penalty)
        gap = jnp.maximum(0, s.best.scores[:, 0] - rival)
    return s._replace(gap=gap), done


def search(
    scorer: Scorer,
    cache: Any,
    max_lengths: Int[Array, "N"],
    count: Int[Array, ""],
    rules: TokenRules,
    options: SearchOptions,
    *,
    slots: int,
    steps: int,
    source_places: int,
) -> SearchResult:
    """Translate the first `count` sentences, each to at most its entry in `max_lengths`.

    No entry may exceed `steps`. A hypothesis scores logp / length ** length_penalty, where the
    length counts the end marker. Beam search goes on while a live hypothesis could join the best
    finished ones. A sentence that never finishes gives its best unfinished texts.
    The scorer's attention covers `source_places` positions.
    """
    beam, num_hypotheses = options.beam, options.num_hypotheses
    needs_path = options.attention and beam > 1

    def none_finished(rows: int) -> Finished:
        zeros = jnp.zeros((rows, num_hypotheses, steps), jnp.int32)
        never = jnp.full((rows, num_hypotheses), -jnp.inf, jnp.float32)
        return Finished(zeros, zeros[:, :, 0], never, never, zeros if needs_path else None)

    fresh = BeamState(
        sentence=jnp.arange(slots, dtype=jnp.int32),
        position=jnp.zeros(slots, jnp.int32),
        tokens=jnp.full((slots, beam), rules.bos, jnp.int32),
        logp=jnp.full((slots, beam), -jnp.inf, jnp.float32).at[:, 0].set(0),
        history=jnp.zeros((slots, beam, steps), jnp.int32),
        backpointers=jnp.full((slots, beam, steps), -1, jnp.int32),
        best=none_finished(slots),
        least_logp=jnp.zeros((slots, beam), jnp.float32),
        path=jnp.zeros((slots, beam, steps), jnp.int32) if needs_path else None,
        lead=jnp.full((slots, beam), jnp.inf, jnp.float32),
        runner_up=jnp.full(slots, -jnp.inf, jnp.float32),
        gap=jnp.full(slots, jnp.inf, jnp.float32),
    )

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        cursor, s, cache, found, attention = state
        beams = jnp.arange(beam, dtype=jnp.int32)[None, :, None]
        at_cursor = jnp.arange(steps)[None, None] == cursor
        s = s._replace(backpointers=jnp.where(at_cursor, beams, s.backpointers))
        if s.path is not None:
            now = jnp.arange(steps)[None, None] == s.position[:, None, None]
            s = s._replace(path=jnp.where(now, beams, s.path))
        sentence = jnp.minimum(s.sentence, count - 1)
        logits, weights, cache = scorer(
            cache, DecodeStep(sentence, s.position, s.tokens, cursor, s.backpointers)
        )
        if options.attention:
            row = jnp.where(s.sentence < count, s.sentence, len(max_lengths))
            attention = attention.at[row, s.position].set(weights, mode="drop")
        s, done = _advance(s, logits, max_lengths[sentence], rules, options)
        # A slot that is done hands in its results, and takes the next sentence of the queue.
        place = jnp.where(done & (s.sentence < count), s.sentence, len(max_lengths))
        found = jax.tree.map(lambda x, y: x.at[place].set(y, mode="drop"), found, (s.best, s.gap))
        waiting = s.sentence.max() + jnp.cumsum(done, dtype=jnp.int32)
        s = _where(done, fresh._replace(sentence=waiting), s)
        return (cursor + 1) % steps, s, cache, found, attention

    # Every beam's attention is logged where it is computed, and picked out by `path` at the end.
    log_shape = len(max_lengths), steps + 1, beam, source_places
    log = jnp.zeros(log_shape, jnp.float32) if options.attention else None
    found = none_finished(len(max_lengths)), jnp.zeros(len(max_lengths), jnp.float32)
    start = jnp.int32(0), fresh, cache, found, log
    *_, (best, gap), log = lax.while_loop(lambda x: x[1].sentence.min() < count, step, start)
    if best.path is not None and log is not None:
        path = jnp.pad(best.path, ((0, 0), (0, 0), (0, 1))).swapaxes(1, 2)
        log = jnp.take_along_axis(log, path[..., None], 2, mode="clip")
    return SearchResult(best, gap, None if log is None else log.swapaxes(1, 2))
