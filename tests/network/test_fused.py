"""The forms that an accelerator takes, run on any device, against the plain ones."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dhaa_jax import DhaaWarning
from dhaa_jax.model.network import fused
from dhaa_jax.model.network.params import to_params
from dhaa_jax.model.settings.schema import TrainConfig
from dhaa_jax.training.compiled.initial_weights import initial_weights
from dhaa_jax.training.compiled.step import batch_loss
from dhaa_jax.training.stepper import Stepper
from tests.helpers import assert_close
from tests.network import toy

SPEC = toy.spec(head_width=8, dtype="bfloat16", decoder_layers=1)
attend = jax.nn.dot_product_attention
pytestmark = pytest.mark.usefixtures("on_a_gpu")


@pytest.mark.parametrize(
    ("changes", "is_fused"),
    [
        ({}, False),
        pytest.param({}, True, marks=pytest.mark.slow),
        pytest.param({"decoder": "ssru", "gated": True}, False, marks=pytest.mark.slow),
        pytest.param({"head_width": 12}, False, marks=pytest.mark.slow),
    ],
)
def test_a_gpu_s_forms_give_a_cpu_s_loss_and_gradient(changes, is_fused, monkeypatch):
    network = toy.network("blocks", decoder_layers=1, **changes)
    weights, batch = initial_weights(network.spec, 0), toy.batch([0, 0, 1, 2], [2, 2, 4, 3], 3, 9)

    def run(network):
        measure = jax.value_and_grad(batch_loss, has_aux=True)
        return jax.jit(lambda weights: measure(weights, network, batch, None, 0.1, True))(weights)

    found = run(replace(network, fused=is_fused))
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert_close(found, run(network), 1e-4)


def absent(*_, **__):
    raise NotImplementedError("needs a newer GPU\nand more")


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda q, k, v, mask: attend(q, k, v), "differs"),
        (lambda q, k, v, mask: attend(q, jax.lax.stop_gradient(k), v, mask=mask), "differs"),
        (lambda q, k, v, mask: attend(q, k, v, mask=mask).at[1, -1].set(jnp.nan), "differs"),
        (absent, r"does not run \(needs a newer GPU\)"),
    ],
)
def test_a_kernel_that_is_wrong_or_absent_is_not_used_and_the_user_is_told(
    kernel, message, monkeypatch
):
    monkeypatch.setattr(fused, "cudnn_attention", kernel)
    with pytest.warns(DhaaWarning, match=message):
        assert not fused.can_fuse(SPEC, 16)


def test_a_kernel_that_fails_only_when_a_program_calls_it_again_is_not_used(monkeypatch):
    shapes = set()

    def kernel(query, key, value, mask):
        if query.shape in shapes:
            raise IndexError("raw_hash_map<>::at")
        shapes.add(query.shape)
        return attend(query, key, value, mask=mask)

    monkeypatch.setattr(fused, "cudnn_attention", kernel)
    with pytest.warns(DhaaWarning, match="does not run"):
        assert not fused.can_fuse(SPEC, 16)


@pytest.mark.slow
def test_training_uses_a_kernel_that_passes_only_on_rows_like_those_it_was_checked_on(monkeypatch):
    lengths = []

    def kernel(query, key, value, mask):
        lengths.append(query.shape[1])
        return attend(query, key, value, mask=mask)

    monkeypatch.setattr(fused, "cudnn_attention", kernel)
    assert not fused.can_fuse(toy.spec(head_width=8), 16)
    network = replace(toy.network(), spec=SPEC)
    stepper = Stepper(
        TrainConfig(row_length=16), network, to_params(SPEC, initial_weights(SPEC, 0))
    )
    losses = [
        stepper.step(toy.work(toy.batch([0, 0, 1, 1], [4] * 4, width=width), 4), 0, (False, False))
        for width in (16, 18)
    ]
    assert lengths == [16] * (2 + 3)  # the check's calls, and those of the first step's blocks
    np.testing.assert_allclose(*(output.totals.nll for output in losses), rtol=0.02)
