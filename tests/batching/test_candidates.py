import numpy as np

from dhaa_jax.data.batching.batches import draw_candidates

COUNTS = np.concatenate([3000 // np.arange(1, 201), np.zeros(100, int)])


def test_a_weighted_sum_over_the_candidates_estimates_the_whole_sum():
    rng, labels = np.random.RandomState(0), np.array([5, 5, 0, 170, 299])
    values, sums = rng.random_sample(len(COUNTS)), []
    for _ in range(3000):
        ids, log_weights = draw_candidates(labels, COUNTS, 40, rng)
        assert len(set(ids)) == len(ids) == 40
        assert log_weights[np.isin(ids, labels)].tolist() == [0] * 4
        sums.append(values[ids] @ np.exp(log_weights))
    assert abs(np.mean(sums) / values.sum() - 1) < 0.015


def test_many_labels_get_more_room_up_to_the_whole_vocabulary():
    rng = np.random.RandomState(0)
    assert len(draw_candidates(np.arange(39), COUNTS, 40, rng).ids) == 80
    ids, log_weights = draw_candidates(np.arange(200), COUNTS, 40, rng)
    assert (ids.tolist(), log_weights.any()) == (list(range(300)), False)
