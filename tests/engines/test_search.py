"""Search over a toy scorer: a table of logits for every sentence and prefix."""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from dhaa_jax.engines.jax.search import TokenRules, search
from dhaa_jax.engines.jax.selection import best_continuations
from dhaa_jax.engines.protocol import SearchOptions

BOS, EOS, SPACE, A, B = range(5)
STEPS = 4
RULES = TokenRules(BOS, EOS, (BOS,), np.arange(5) <= SPACE)


def code(prefix):
    return sum(token * 5**i for i, token in enumerate(prefix))


@partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _search(tables, max_lengths, count, beam, penalty, slots, num_hypotheses=1):
    def scorer(cache, step):
        # The prefix is rebuilt from the ring cache, so wrong backpointers give wrong logits.
        weight = jnp.where(step.position > 0, 5 ** jnp.maximum(step.position - 1, 0), 0)
        cache = cache.at[:, step.cursor].set(step.tokens * weight[:, None])
        own = step.backpointers[..., None] == jnp.arange(beam)[None, None, None]
        return tables[step.sentence[:, None], (own * cache[:, None]).sum((2, 3))], None, cache

    cache = jnp.zeros((slots, STEPS, beam), int)
    options = SearchOptions(beam, penalty, num_hypotheses)
    sizes = {"slots": slots, "steps": STEPS, "source_places": 0}
    return search(scorer, cache, max_lengths, count, RULES, options, **sizes).finished[:3]


def run(tables, beam, penalty=1.0, max_lengths=None, slots=3, count=None):
    max_lengths = np.full(len(tables), STEPS) if max_lengths is None else max_lengths
    count = count or len(tables)
    found = jax.device_get(
        _search(tables.astype(np.float32), max_lengths, count, beam, penalty, slots)
    )
    tokens, lengths, scores = (array[:count, 0] for array in found)
    return [tuple(row[:n]) for row, n in zip(tokens.tolist(), lengths, strict=True)], scores


def score(table, tokens, penalty=1.0):
    logp = sum(log_softmax(table[code(tokens[:i])])[t] for i, t in enumerate(tokens))
    return logp / len(tokens) ** penalty


def allowed(text):
    return any(token != SPACE for token in text[:2])


TABLES = 2 * np.random.default_rng(0).standard_normal((20, 5**3, 5))
MAX_LENGTHS = np.random.default_rng(1).integers(2, STEPS + 1, 20)


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_beam_wider_than_the_language_equals_exhaustive_search(penalty):
    tables = TABLES.copy()
    tables[:, [code(p) for p in product((SPACE, A, B), repeat=3)], SPACE:] = -30
    texts, scores = run(tables, 24, penalty, MAX_LENGTHS)
    for table, max_length, text, value in zip(tables, MAX_LENGTHS, texts, scores, strict=True):
        every = [
            t for n in range(max_length) for t in product((SPACE, A, B), repeat=n) if allowed(t)
        ]
        assert text == max(every, key=lambda t, table=table: score(table, (*t, EOS), penalty))
        assert value == pytest.approx(score(table, (*text, EOS), penalty), abs=1e-4)


def test_the_n_best_of_a_wide_beam_are_those_of_exhaustive_search():
    tables = TABLES.astype(np.float32)
    tables[:, [code(p) for p in product((SPACE, A, B), repeat=3)], SPACE:] = -30
    found = jax.device_get(_search(tables, MAX_LENGTHS, len(tables), 24, 1.0, 3, 5))
    for table, max_length, tokens, lengths, scores in zip(tables, MAX_LENGTHS, *found, strict=True):
        every = [
            t for n in range(max_length) for t in product((SPACE, A, B), repeat=n) if allowed(t)
        ]
        ranked = sorted(((score(table, (*t, EOS)), t) for t in every), reverse=True)[:5]
        assert np.isfinite(scores).sum() == len(ranked)
        for i, (value, text) in enumerate(ranked):
            assert tuple(tokens[i, : lengths[i]]) == text
            assert scores[i] == pytest.approx(value, abs=1e-4)


def test_greedy_takes_the_best_allowed_token_at_each_step():
    for table, max_length, text in zip(
        TABLES, MAX_LENGTHS, run(TABLES, 1, max_lengths=MAX_LENGTHS)[0], strict=True
    ):
        expected = ()
        while len(expected) < max_length and EOS not in expected:
            choices = [A, B] + [SPACE] * (expected != (SPACE,)) + [EOS] * allowed(expected)
            expected += (max(choices, key=table[code(expected)].__getitem__),)
        assert text == tuple(token for token in expected if token != EOS)


def test_slots_and_neighbours_do_not_change_a_result():
    texts, scores = run(TABLES, 2)
    assert run(TABLES, 2, slots=32)[0] == texts
    assert run(TABLES[::-1], 2)[0] == texts[::-1]
    assert run(TABLES, 2, count=1)[0] == texts[:1]
    for table, text, value in zip(TABLES, texts, scores, strict=True):
        ended = text if len(text) == STEPS else (*text, EOS)
        assert value == pytest.approx(score(table, ended), abs=1e-4)


def table_of(default, special=()):
    tables = np.log(np.tile(np.array(default) + 1e-9, (20, 5**3, 1)))
    for prefix, probabilities in dict(special).items():
        tables[:, code(prefix)] = np.log(np.array(probabilities) + 1e-9)
    return tables


def test_a_longer_hypothesis_can_win_after_a_shorter_one_has_finished():
    #          BOS EOS SPACE A  B
    special = {(): [0, 0, 0, 0.6, 0.4], (A,): [0, 1, 0, 0, 0], (B, B, B): [0, 1, 0, 0, 0]}
    tables = table_of([0, 0, 0, 0, 1], special)
    assert run(tables, 2)[0][0] == (B, B, B)
    assert run(tables, 1)[0][0] == (A,)


@pytest.mark.parametrize("beam", [1, 2])
def test_output_is_never_blank(beam):
    assert A in run(table_of([0.3, 0.6, 0.09, 0.009, 0.001]), beam)[0][0]
    assert A in run(table_of([0, 0, 0.99, 0.009, 0.001]), beam)[0][0]


@pytest.mark.parametrize("beam", [1, 2])
def test_a_scorer_that_never_ends_stops_at_the_cap(beam):
    texts, scores = run(table_of([0, 0, 0.1, 0.6, 0.3]), beam, max_lengths=MAX_LENGTHS)
    assert texts == [(A,) * max_length for max_length in MAX_LENGTHS]
    np.testing.assert_allclose(scores, np.log(0.6), atol=1e-5)


@pytest.mark.parametrize(("size", "beam"), [(4000, 1), (4000, 4), (331, 5), (11, 3)])
def test_blockwise_selection_equals_sorting(size, beam):
    rng = np.random.default_rng(size)
    logits, offsets = rng.standard_normal((6, beam, size), "f"), rng.standard_normal((6, beam), "f")
    offsets[0, 1:] = -np.inf
    logits[1, :, :5] += 9
    blank, no_blanks = rng.random(size) < 0.3, rng.random((6, beam)) < (size != 4000) / 2
    reserved = 0, 1, size // 2
    logits[2, :, size // 2] += 9
    flat = log_softmax(logits, -1) + offsets[:, :, None]
    flat[np.isin(np.arange(size), reserved) | (blank & no_blanks[:, :, None])] = -np.inf
    flat = flat.reshape(6, -1)
    select = jax.jit(best_continuations, static_argnums=(2, 5))
    scores, parents, tokens, _, runner_up = select(
        logits, offsets, reserved, blank, no_blanks, True
    )
    np.testing.assert_allclose(runner_up, np.sort(flat)[:, -2], atol=1e-5)
    np.testing.assert_array_equal(parents * size + tokens, np.argsort(-flat)[:, :beam])
    np.testing.assert_allclose(scores, -np.sort(-flat)[:, :beam], atol=1e-5)
