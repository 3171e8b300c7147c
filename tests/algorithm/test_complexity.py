import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dhaa_jax import assess_complexity

assess = jax.jit(assess_complexity)


def by_the_paper(tokens):
    """Equations 6 and 5 in float64, for E of m features by n samples."""
    e = np.asarray(tokens, np.float64).T
    m, n = e.shape
    if n < 2:
        return 0.0
    variance = sum(((row - row.mean()) ** 2).sum() / n for row in e) / m
    return 2 / (1 / variance + 1 / n)


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 1e3, 1e6]), st.sampled_from([0.5, 1, 30]))
def test_equals_the_equations_for_any_mask_and_offset(seed, offset, spread):
    rng = np.random.default_rng(seed)
    x = (offset + spread * rng.standard_normal((5, 9, 6))).astype(np.float32)
    mask = rng.random((5, 9)) < rng.random((5, 1))
    expected = [by_the_paper(row[real]) for row, real in zip(x, mask, strict=True)]
    np.testing.assert_allclose(assess(x, mask), expected, rtol=1e-5)


@pytest.mark.parametrize("filler", [0.0, 1e30, np.nan, np.inf])
def test_padding_has_no_effect_on_value_or_gradient(filler):
    x = np.random.default_rng(0).standard_normal((1, 3, 4)).astype(np.float32)
    padded = np.concatenate([x, np.full((1, 5, 4), filler, np.float32)], axis=1)
    both = jax.jit(jax.value_and_grad(lambda x, mask: assess_complexity(x, mask).sum()))
    value, gradient = both(padded, np.arange(8)[None] < 3)
    expected, expected_gradient = both(x, np.ones((1, 3), bool))
    assert value == pytest.approx(float(expected), rel=1e-6)
    np.testing.assert_allclose(gradient[:, :3], expected_gradient, atol=1e-6)
    assert not gradient[:, 3:].any()


def test_empty_one_token_and_constant_rows_give_zero_with_finite_gradients():
    x, mask = jnp.full((3, 4, 2), 7.0), np.arange(4)[None] < np.array([[0], [1], [4]])
    assert assess(x, mask).tolist() == assess(x[:, :0], mask[:, :0]).tolist() == [0, 0, 0]
    assert np.isfinite(jax.jit(jax.grad(lambda x: assess(x, mask).sum()))(x)).all()


def test_bfloat16_is_summed_in_float32():
    x = jnp.asarray(np.random.default_rng(0).standard_normal((1, 300, 4)), jnp.bfloat16)
    expected = by_the_paper(np.asarray(x[0], np.float32))
    assert assess(x, np.ones((1, 300), bool))[0] == pytest.approx(expected, rel=1e-5)


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"\(2, 3, 4\) and \(2, 4\)"):
        assess_complexity(np.zeros((2, 3, 4)), np.ones((2, 4), bool))
