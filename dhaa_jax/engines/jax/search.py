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

from dhaa_jax.engines.jax.selection import best_continuations, top_k
from dhaa_jax.engines.protocol import SearchOptions


class DecodeStep(NamedTuple):
    """What a scorer is told at each step. B counts slots, T is the ring's size, and
    `cursor` is the index of the ring to write at.

    Hypothesis k of slot b sees what beam j wrote at index t if backpointers[b, k, t] == j.
    """

    sentence: Int[Array, "B"]
    position: Int[Array, "B"]
    tokens: Int[Array, "B K"]
    cursor: Int[Array, ""]
    backpointers: Int[Array, "B K T"]


Scorer: TypeAlias = Callable[[Any, DecodeStep], tuple[Float[Array, "B K V"], Any]]


class TokenRules(NamedTuple):
    """The tokens that start and end a text, those never written, and the invisible ones."""

    bos: int
    eos: int
    banned: tuple[int, ...]
    blank: Bool[Array, "V"]


class Finished(NamedTuple):
    """Each sentence's R best translations, without the end marker, best first.

    Scores are length-normalised log-probabilities, and -inf where there were fewer than R.
    """

    tokens: Int[Array, "N R T"]
    lengths: Int[Array, "N R"]
    scores: Float[Array, "N R"]


class BeamState(NamedTuple):
    """Each slot's sentence, its K live hypotheses, and its best finished ones."""

    sentence: Int[Array, "B"]
    position: Int[Array, "B"]
    tokens: Int[Array, "B K"]
    logp: Float[Array, "B K"]
    history: Int[Array, "B K T"]
    backpointers: Int[Array, "B K T"]
    best: Finished


def _where(rows: Bool[Array, "B"], new: Any, old: Any) -> Any:
    def choose(a: Array, b: Array) -> Array:
        return jnp.where(rows.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(choose, new, old)


def _merge(best: Finished, texts: Array, length: Array, scores: Float[Array, "B K"]) -> Finished:
    """The best of what was found and of K new texts of one length."""
    new = Finished(texts, jnp.broadcast_to(length[:, None], scores.shape), scores)
    both = Finished(*(jnp.concatenate(pair, 1) for pair in zip(best, new, strict=True)))
    _, chosen = top_k(both.scores, best.scores.shape[1])
    rows = jnp.arange(len(chosen))[:, None]
    return Finished(*(x.at[rows, chosen].get(mode="promise_in_bounds") for x in both))


def _advance(
    s: BeamState, logits: Array, max_lengths: Array, rules: TokenRules, options: SearchOptions
) -> tuple[BeamState, Bool[Array, "B"]]:
    """Extend each slot by one token, and tell which slots are done."""
    beam, steps = s.history.shape[1:]
    # Forbid empty output: mask EOS until a visible token is written, which the second must be.
    all_blank = (s.position[:, None] == 1) & jnp.asarray(rules.blank)[s.tokens]
    logp, parent, tokens, offsets = best_continuations(
        logits,
        s.logp,
        (*rules.banned, rules.eos),
        rules.blank,
        all_blank,
        options.scored or beam > 1,
    )

    ended = offsets + logits[:, :, rules.eos]
    floor = jnp.maximum(logp[:, -1:], logp[:, :1] - options.margin)
    may_end = (s.position[:, None] > 0) & ~all_blank & (ended >= floor)
    ended = jnp.where(may_end, ended, -jnp.inf)
    length = s.position + 1
    penalty = length.astype(jnp.float32) ** options.length_penalty
    best = _merge(s.best, s.history, s.position, ended / penalty[:, None])
    if beam > 1 and options.margin < math.inf:
        # The best finished text competes too, as if it had gone on at its own score.
        leader = jnp.maximum(logp[:, 0], best.scores[:, 0] * penalty)
        logp = jnp.where(logp >= leader[:, None] - options.margin, logp, -jnp.inf)

    history, backpointers = (
        jnp.take_along_axis(past, parent[:, :, None], 1, mode="clip") if beam > 1 else past
        for past in (s.history, s.backpointers)
    )
    now = jnp.arange(steps)[None, None] == s.position[:, None, None]
    history = jnp.where(now, tokens[:, :, None], history)
    any_finished = best.scores[:, 0] > -jnp.inf
    # A log-probability only falls, so this is the most that a live hypothesis could score.
    upper_bound = logp[:, 0] / max_lengths.astype(jnp.float32) ** options.length_penalty
    settled = any_finished if beam == 1 else best.scores[:, -1] >= upper_bound
    done = settled | (length >= max_lengths)
    unfinished = jnp.where((done & ~any_finished)[:, None], logp / penalty[:, None], -jnp.inf)
    best = _merge(best, history, length, unfinished)
    return BeamState(s.sentence, length, tokens, logp, history, backpointers, best), done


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
) -> Finished:
    """Translate the first `count` sentences, each to at most its entry in `max_lengths`.

    No entry may exceed `steps`. A hypothesis scores logp / length ** length_penalty, where the
    length counts the end marker. Beam search goes on while a live hypothesis could join the best
    finished ones. A sentence that never finishes gives its best unfinished texts.
    """
    beam, num_hypotheses = options.beam, options.num_hypotheses

    def none_finished(rows: int) -> Finished:
        zeros = jnp.zeros((rows, num_hypotheses, steps), jnp.int32)
        return Finished(
            zeros, zeros[:, :, 0], jnp.full((rows, num_hypotheses), -jnp.inf, jnp.float32)
        )

    fresh = BeamState(
        sentence=jnp.arange(slots, dtype=jnp.int32),
        position=jnp.zeros(slots, jnp.int32),
        tokens=jnp.full((slots, beam), rules.bos, jnp.int32),
        logp=jnp.full((slots, beam), -jnp.inf, jnp.float32).at[:, 0].set(0),
        history=jnp.zeros((slots, beam, steps), jnp.int32),
        backpointers=jnp.full((slots, beam, steps), -1, jnp.int32),
        best=none_finished(slots),
    )

    def step(
        state: tuple[Array, BeamState, Any, Finished],
    ) -> tuple[Array, BeamState, Any, Finished]:
        index, s, cache, found = state
        beams = jnp.arange(beam, dtype=jnp.int32)[None, :, None]
        s = s._replace(
            backpointers=jnp.where(jnp.arange(steps)[None, None] == index, beams, s.backpointers)
        )
        sentence = jnp.minimum(s.sentence, count - 1)
        logits, cache = scorer(
            cache, DecodeStep(sentence, s.position, s.tokens, index, s.backpointers)
        )
        s, done = _advance(s, logits, max_lengths[sentence], rules, options)
        place = jnp.where(done & (s.sentence < count), s.sentence, len(max_lengths))
        found = jax.tree.map(lambda x, y: x.at[place].set(y, mode="drop"), found, s.best)
        waiting = s.sentence.max() + jnp.cumsum(done, dtype=jnp.int32)
        s = _where(done, fresh._replace(sentence=waiting), s)
        return (index + 1) % steps, s, cache, found

    start = jnp.int32(0), fresh, cache, none_finished(len(max_lengths))
    return lax.while_loop(lambda state: state[1].sentence.min() < count, step, start)[3]
