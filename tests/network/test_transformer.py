from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from msgspec import structs

from dhaa_jax.algorithm.projections import matmul
from dhaa_jax.data.batching.batches import draw_candidates
from dhaa_jax.model.network.blocks import PackedRows
from dhaa_jax.model.network.fused import can_fuse
from dhaa_jax.model.network.params import to_params, to_weights
from dhaa_jax.model.network.randomness import dropout
from dhaa_jax.model.network.transformer import Transformer
from dhaa_jax.model.spec import SpecialIds, forward_flops
from dhaa_jax.model.weights import assemble, named_arrays
from dhaa_jax.training.compiled.loss import cross_entropy, elastic_cross_entropy
from dhaa_jax.training.compiled.stacking import stack, unstack
from dhaa_jax.training.compiled.step import batch_loss
from tests.engines import reference
from tests.engines.random_models import random_model
from tests.helpers import assert_close
from tests.network import toy


@partial(jax.jit, static_argnums=(1, 3, 4))
def loss_and_gradient(weights, network, batch, tier=None, training=False):
    return jax.value_and_grad(batch_loss, has_aux=True)(
        weights, network, batch, tier, 0.1, training
    )


def measure(batch, tier=None, network=None, training=False):
    return loss_and_gradient(toy.weights(), network or toy.network(), batch, tier, training)


def total(*trees):
    return jax.tree.map(lambda *leaves: sum(map(np.asarray, leaves)), *trees)


@partial(jax.jit, static_argnums=1)
def states(weights, network, batch):
    source, target = (PackedRows(*rows.swapaxes(0, 1)) for rows in (batch.source, batch.target))
    return network(weights, source, target, batch.heads)[0]


def test_a_position_does_not_see_later_targets():
    batch = toy.batch([0, 1, 2, 3], [4, 2, 3, 1])
    changed = batch._replace(target=batch.target.copy())
    changed.target[2, 0, 3] += 1
    before, after = (states(toy.weights(), toy.network(), b)[2] for b in (batch, changed))
    np.testing.assert_array_equal(before[:3], after[:3])
    assert (np.abs(before[3:6] - after[3:6]).max(-1) > 1e-4).all()


def test_packed_batches_and_filler_rows_equal_each_pair_alone():
    heads = [2, 2, 4, 4]
    alone = [measure(toy.batch([0], [h], members=[i])) for i, h in enumerate(heads)]
    assert_close(measure(toy.batch([0, 0, 1, 1], heads)), total(*alone), 1e-4)


def test_an_ssru_in_packed_rows_starts_afresh_in_each_sentence():
    model = random_model(vocab_size=toy.VOCAB, decoder="ssru", ranked=True)
    weights, batch = model.weights, toy.batch([0, 0, 1, 1], [2] * 4)
    found = states(weights, Transformer(model.spec), batch)[batch.target[:, 1] > 0]
    model = replace(model, spec=structs.replace(model.spec, special_ids=SpecialIds()))
    pairs = zip(toy.SOURCES.lists(), toy.TARGETS.lists(), strict=True)
    expected = [reference.scorer(model, source, 2)(target[:-1]) for source, target in pairs]
    assert_close(jax.nn.log_softmax(found @ model.weights.table.T), np.vstack(expected), 1e-4)


def test_padding_changes_no_score():
    narrow = measure(toy.batch([0], [3], height=1, width=8, members=[3]))
    assert_close(narrow, measure(toy.batch([0], [3], members=[3])), 1e-4)
    assert narrow[0][1][0].tokens == 5


@pytest.mark.parametrize("scope_all", [True, False])
def test_the_fast_path_equals_the_masked_form_with_dropout_on(scope_all):
    batch, network = (
        toy.batch([0, 0, 1, 2], [2] * 4),
        toy.network("blocks" if scope_all else "encoder"),
    )
    fast = measure(batch, 2, network, training=True)
    assert_close(fast, measure(batch, None, network, training=True), 1e-4)
    gradient = to_params(network.spec, fast[1])
    assert not gradient["encoder"]["self_0"]["query"]["kernel"][:, 2:].any()
    for block in ("self_1", "cross_0"):
        assert gradient["decoder"][block]["value"]["kernel"][:, 2:].any() != scope_all
    assert gradient["decoder"]["feed_0"]["up"]["bias"][:10].any()
    assert gradient["decoder"]["feed_0"]["up"]["bias"][10:].any() != scope_all


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.02)])
def test_wide_heads_train_folded_to_the_loss_that_they_are_scored_with(dtype, tolerance):
    network = toy.network(head_width=12, decoder_layers=1, dropout=0.0, dtype=dtype)
    rng, batch = np.random.default_rng(0), toy.batch([0, 0, 1, 2], [2, 2, 4, 3])
    weights = assemble(network.spec, lambda _, shape: 0.3 * rng.standard_normal(shape, "f"))
    loss = jax.jit(
        lambda p, training: batch_loss(p, network, batch, None, 0.1, training)[0], static_argnums=1
    )
    assert loss(weights, True) == pytest.approx(float(loss(weights, False)), rel=tolerance)


@pytest.mark.slow
def test_a_sampled_softmax_is_the_full_one_with_its_weights_as_biases():
    batch, weights = toy.batch([0, 0, 1, 1], [2, 2, 4, 4]), toy.weights()
    counts = np.ones(len(weights.embedding))
    size = len(np.unique(batch.labels)) + 4
    drawn = draw_candidates(batch.labels, counts, size, np.random.RandomState(0))
    assert len(drawn.ids) < len(counts)
    biases = np.full(len(counts), -1e9, "f")
    biases[drawn.ids] = drawn.log_weights

    def plainly(weights):
        logits = states(weights, toy.network(), batch) @ weights.embedding.T + biases[None, None]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
        return jnp.where(batch.target[:, 1] > 0, losses, 0).sum()

    def sampled(weights):
        return batch_loss(weights, toy.network(), batch, None, 0.0, False, None, drawn)[0]

    assert_close(*(jax.jit(jax.value_and_grad(f))(weights) for f in (sampled, plainly)), 1e-4)


@pytest.mark.slow
def test_bfloat16_is_close_and_keeps_float32_gradients():
    batch = toy.batch([0, 0, 1, 1], [2, 2, 4, 4])
    (loss, _), gradient = measure(batch, network=toy.network(dtype="bfloat16"))
    (exact, _), exact_gradient = measure(batch)
    assert loss != exact
    assert loss == pytest.approx(float(exact), rel=0.02)
    assert gradient.embedding.dtype == jnp.float32
    difference = jax.tree.map(np.subtract, gradient, exact_gradient)
    assert optax.tree.norm(difference) < 0.15 * optax.tree.norm(exact_gradient)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_hand_written_gradient_equals_optax(smoothing):
    rng = np.random.default_rng(0)
    x, table = (3 * rng.standard_normal((n, 6), np.float32) for n in (40, 11))
    targets, real = rng.integers(0, 11, 40), rng.random(40) < 0.7

    def reference(x, table):
        labels = optax.smooth_labels(jax.nn.one_hot(targets, 11), smoothing)
        return 0.5 * (optax.softmax_cross_entropy(x @ table.T, labels) * real).sum()

    def ours(x, table):
        return 0.5 * cross_entropy(x, table, targets, real, smoothing)[0]

    results = (jax.jit(jax.value_and_grad(f, (0, 1)))(x, table) for f in (ours, reference))
    assert_close(*results, 1e-4)
    totals = jax.jit(cross_entropy, static_argnums=4)(x, table, targets, real, smoothing)[1]
    nll = optax.softmax_cross_entropy_with_integer_labels(x @ table.T, targets)
    hits = (x @ table.T).argmax(1) == targets
    assert_close(tuple(totals), (nll[real].sum(), hits[real].sum(), real.sum()))


@pytest.mark.parametrize("share", [0.0, 0.7])
def test_the_elastic_loss_equals_optax_with_a_teacher_that_learns_nothing_from_its_student(share):
    rng = np.random.default_rng(0)
    arrays = [2 * rng.standard_normal((n, 6), np.float32) for n in (40, 40, 11)]
    targets, real = rng.integers(0, 11, 40), rng.random(40) < 0.7

    def reference(wide, narrow, table):
        labels = optax.smooth_labels(jax.nn.one_hot(targets, 11), 0.1)
        teacher = jax.lax.stop_gradient(jax.nn.softmax(wide @ table.T))
        loss = optax.softmax_cross_entropy(wide @ table.T, labels)
        loss += optax.softmax_cross_entropy(narrow @ table.T, labels + share * (teacher - labels))
        return 0.5 * (loss * real).sum()

    def ours(*arrays):
        return 0.5 * elastic_cross_entropy(*arrays, targets, real, 0.1, share)[0]

    results = (jax.jit(jax.value_and_grad(f, (0, 1, 2)))(*arrays) for f in (ours, reference))
    assert_close(*results, 1e-4)


def test_dropout_has_the_right_rate_and_independent_masks():
    x, (seeds, places) = np.ones((600, 100), np.float32), np.divmod(np.arange(600, dtype="I"), 200)
    first, second = (np.reshape(dropout(x, 0.3, seeds, places, s), (3, 200, 100)) for s in "ab")
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    masks = [first[0], first[1], second[0], np.roll(first[0], 1, 0), np.roll(first[0], 1, 1)]
    assert np.abs(np.corrcoef([m.ravel() for m in masks]) - np.eye(5)).max() < 0.03


@pytest.mark.parametrize(
    ("scope", "heads"), [("all", 4), ("all", 1), ("encoder", 2), ("blocks", 3)]
)
def test_counted_flops_equal_the_products_in_the_traced_model(scope, heads):
    def logits(weights):
        source, target = (PackedRows(*jnp.ones((3, 1, n), int)) for n in (7, 5))
        out, _ = toy.network(scope)(weights, source, target, heads)
        return out @ weights.embedding.T

    def equations(jaxpr):
        for equation in jaxpr.eqns:
            inner = equation.params.get("call_jaxpr")
            yield from equations(inner) if inner else [equation]

    traced = 0
    for equation in equations(jax.make_jaxpr(logits)(toy.weights())):
        if equation.primitive.name == "dot_general":
            ((axis,), _), _ = equation.params["dimension_numbers"]
            traced += 2 * equation.outvars[0].aval.size * equation.invars[0].aval.shape[axis]
    assert forward_flops(toy.spec(scope), np.array([7]), np.array([5]), heads) == traced


@pytest.mark.parametrize("width", [3, 9])
def test_the_tuned_product_has_the_plain_one_s_gradient(width):
    rng = np.random.default_rng(0)
    x, kernel = rng.standard_normal((7, 5), "f"), rng.standard_normal((5, width), "f")
    tuned, plain = (
        jax.jit(jax.grad(lambda *a, f=f: jnp.sin(f(*a)).sum(), (0, 1)))(x, kernel)
        for f in (matmul, jnp.matmul)
    )
    assert_close(tuned, plain)


def test_weights_checkpoints_and_stacks_hold_the_same_arrays():
    spec = toy.spec()
    weights = toy.weights()
    assert_close(to_weights(spec, to_params(spec, weights)), weights, 0)
    stacks = stack(spec, weights, 7)
    assert [len(x) % 7 for x in stacks.values()] == [0, 0, 0]
    assert_close(unstack(spec, stacks), weights, 0)
    arrays = dict(named_arrays(weights))
    assert_close(assemble(spec, lambda name, shape: arrays.pop(name).reshape(shape)), weights, 0)
    assert not arrays


def test_products_in_bfloat16_give_nearly_the_float32_gradient():
    batch = toy.batch([0, 1, 2, 3], [4, 4, 4, 4])
    exact, rounded = (
        ravel_pytree(measure(batch, None, replace(toy.network(), mixed_precision=flag))[1])[0]
        for flag in (False, True)
    )
    assert rounded.dtype == np.float32
    assert 0 < np.linalg.norm(rounded - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="cuDNN needs a GPU")
def test_cudnn_passes_the_check_that_training_makes():
    assert can_fuse(toy.spec(width=256, head_width=64, dtype="bfloat16"), 128)
