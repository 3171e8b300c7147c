import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dhaa_jax.data.batching.batches import plan_batches
from dhaa_jax.text.tokens import BOS, TokenIds

lengths = st.integers(1, 20) | st.integers(1, 200)
examples = st.lists(
    st.tuples(lengths, lengths, st.sampled_from([2, 4, 8])), min_size=1, max_size=80
)


@given(examples, st.booleans(), st.integers(1, 5))
def test_every_pair_is_in_one_batch_whole_and_at_its_own_tier(examples, by_tier, multiple):
    source_lengths, target_lengths, heads = np.array(examples).T
    sources, targets = (
        TokenIds.of([range(1000 * (i + 1), 1000 * (i + 1) + n) for i, n in enumerate(side)])
        for side in (source_lengths, target_lengths)
    )
    rng, seen = np.random.RandomState(0), []
    for plan in plan_batches(source_lengths, target_lengths, heads, 128, by_tier, rng):
        batch = plan.build(sources, targets, multiple, 0)
        assert len(batch.heads) % multiple == 0
        for source, target, labels, row_heads, _ in zip(*batch, strict=True):
            assert source[1].max() == target[1].max()
            for segment in range(1, source[1].max() + 1):
                tokens, _, positions = source[:, source[1] == segment].tolist()
                i = tokens[0] // 1000 - 1
                seen.append(i)
                wanted = list(range(tokens[0], tokens[0] + target_lengths[i]))
                assert positions == [t - tokens[0] for t in tokens] == [*range(source_lengths[i])]
                assert labels[target[1] == segment].tolist() == wanted
                assert target[0, target[1] == segment].tolist() == [BOS, *wanted[:-1]]
                assert row_heads == heads[i]
                assert plan.tier == (heads[i] if by_tier else None)
    assert sorted(seen) == list(range(len(examples)))


def test_batches_are_nearly_full_and_have_few_shapes():
    rng = np.random.RandomState(0)
    source = np.r_[rng.poisson(8, 20_000) + 2, np.arange(1, 129)]
    target = np.clip(source + rng.randint(-1, 3, len(source)), 1, 128)
    plans = plan_batches(source, target, rng.choice([2, 8], len(source)), 1280, True, rng)
    shapes = {(plan.tier, plan.row_count, plan.row_length) for plan in plans}
    assert shapes == {(2, 32, 40), (8, 32, 40), (2, 8, 160), (8, 8, 160)}
    tokens = [target[plan.members].sum() for plan in plans]
    assert np.mean(tokens) > 0.92 * 1280
    assert min(tokens) > 0.6 * 1280


def test_a_batch_s_dropout_seeds_do_not_depend_on_the_filler_rows():
    side = TokenIds.of([[5, 6]] * 40)
    (plan,) = plan_batches(
        side.lengths, side.lengths, side.lengths, 120, True, np.random.RandomState(0)
    )
    alone, padded = (plan.build(side, side, multiple, seed=7).seeds for multiple in (1, 8))
    np.testing.assert_array_equal(padded[:3], alone)
    assert len(set(padded)) == 8


def test_a_hash_depends_on_the_sentence_and_the_seed_alone():
    sentences = TokenIds.of([[4, 5], [5, 4], [9], [4, 5]])
    first, second, _, again = sentences.hashes(0)
    assert first == again == sentences.take(np.array([3])).hashes(0)[0] != second
    assert first != sentences.hashes(1)[0]


@given(st.integers(8, 300), st.booleans())
def test_a_number_of_steps_is_met_whatever_the_tiers(steps, by_tier):
    rng = np.random.RandomState(steps)
    lengths, heads = np.r_[rng.poisson(8, 2000) + 2, 50, 90], rng.choice([2, 4, 8], 2002)
    plans = plan_batches(lengths, lengths, heads, 1, by_tier, rng, steps)
    assert len(plans) == steps
    assert all(plan.rows.max() < plan.row_count for plan in plans)
    assert sorted(np.concatenate([plan.members for plan in plans])) == list(range(2002))
