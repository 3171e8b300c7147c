import jax
import numpy as np
import optax
import pytest

from dhaa_jax.model.settings.schema import TrainConfig
from dhaa_jax.training.compiled.optimiser import (
    optimiser,
    orthogonalise,
    orthogonalise_in_bfloat16,
    state_keys,
)
from dhaa_jax.training.compiled.stacking import stack, unstack
from tests.helpers import assert_close
from tests.network import toy

PLAIN = {"momentum": 0.0, "orthogonal": False, "weight_decay": 0.0}


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_orthogonalising_keeps_singular_vectors_and_evens_out_their_values(shape):
    matrix = np.random.default_rng(0).standard_normal(shape, "f")
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    values = left.T @ np.asarray(jax.jit(orthogonalise)(100 * matrix)) @ right.T
    assert_close(values, np.diag(np.diag(values)), 1e-3)
    assert 0.65 < np.diag(values).min() < np.diag(values).max() < 1.25
    assert not jax.jit(orthogonalise)(0 * matrix).any()


def updates(params, gradients, **settings):
    chain = optimiser(TrainConfig(clip_norm=None, **(PLAIN | settings)))
    state, step = chain.init(params), jax.jit(chain.update)
    for gradient in gradients:
        update, state = step(gradient, state, params)
    return update


def test_momentum_and_decay_equal_their_formulas():
    first, second, weights = np.random.default_rng(0).standard_normal((3, 4, 2), "f")
    trees = ({"kernels": x, "bias": x} for x in (weights, first, second))
    found = updates(next(trees), trees, rms_decay=0.5, momentum=0.9, weight_decay=0.3)
    scaled = np.sign(first), second / np.sqrt((first**2 + 2 * second**2) / 3)
    expected = -0.1 * (1.9 * scaled[1] + 0.81 * scaled[0])
    assert_close(found, {"kernels": expected - 0.3 * weights, "bias": expected})


def test_adamw_equals_its_formula_and_a_checkpoint_holds_all_its_state():
    first, second, weights = np.random.default_rng(0).standard_normal((3, 4, 2), "f")
    trees = ({"kernels": x, "bias": x} for x in (weights, first, second))
    settings = {"optimiser": "adamw", "rms_decay": 0.5, "momentum": 0.9, "orthogonal": True}
    found = updates(next(trees), trees, weight_decay=0.3, **settings)
    expected = -(0.9 * first + second) / 1.9 / np.sqrt((first**2 + 2 * second**2) / 3)
    assert_close(found, {"kernels": expected - 0.3 * weights, "bias": expected})
    state = jax.eval_shape(optimiser(config := TrainConfig(**settings)).init, found)
    stored = [optax.tree.get(state, key) for key in state_keys(config)]
    assert len(jax.tree.leaves(stored)) == len(jax.tree.leaves(state))


def test_only_kernels_are_orthogonalised_each_as_the_matrix_that_it_applies():
    params = stack(toy.spec(), toy.weights())
    found = unstack(toy.spec(), updates(params, [params], orthogonal=True))
    assert_close(found.embedding, -np.sign(params["embedding"]), 1e-2)
    block = found.encoder.layers[0].self_attention
    for linear in (block.query, block.out):
        values = np.linalg.svd(linear.kernel, compute_uv=False)
        assert values.max() < 2 * values.min()


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_orthogonalising_equals_optax_s_muon(shape):
    matrix = np.random.default_rng(0).standard_normal(shape, "f")
    muon = optax.contrib.scale_by_muon(beta=0.0, nesterov=False, eps=1e-12)
    assert_close(orthogonalise(matrix), muon.update(matrix, muon.init(matrix))[0])
    error = jax.jit(orthogonalise_in_bfloat16)(matrix) - orthogonalise(matrix)
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(orthogonalise(matrix))


def test_the_embedding_rate_scales_the_table_s_whole_step_and_no_other():
    params = {"embedding": np.full((2, 2), 2, "f"), "kernels": np.full((2, 2), 2, "f")}
    found = updates(params, [params], weight_decay=0.5, embedding_rate=0.25)
    assert_close(found, {"embedding": -params["embedding"] / 4, "kernels": -params["embedding"]})


def test_an_accelerator_orthogonalises_in_bfloat16_unless_a_precision_is_set(monkeypatch):
    params = {"kernels": np.random.default_rng(0).standard_normal((1, 8, 20), "f")}
    exact = updates(params, [params], orthogonal=True)["kernels"]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for precision, lowest, highest in ((None, 1e-4, 0.1), ("highest", 0, 1e-4)):
        with jax.default_matmul_precision(precision):
            found = updates(params, [params], orthogonal=True)["kernels"]
        assert lowest <= np.linalg.norm(found - exact) / np.linalg.norm(exact) < highest


@pytest.mark.parametrize("clip_norm", [1.0, 20.0, None])
def test_the_whole_gradient_is_clipped_before_rmsprop_sees_it(clip_norm):
    gradient = {"kernels": np.array([3.0, 0.0], "f"), "bias": np.array([4.0], "f")}
    chain = optimiser(TrainConfig(clip_norm=clip_norm, rms_decay=0.0, **PLAIN))
    squares = optax.tree.get(chain.update(gradient, chain.init(gradient))[1], "nu")
    shrink = 5 if clip_norm == 1 else 1
    assert_close(squares, jax.tree.map(lambda g: (g / shrink) ** 2, gradient))
