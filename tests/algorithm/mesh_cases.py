"""The layer on four devices. `test_meshes.py` runs these in a process that simulates them."""

import re
from contextlib import nullcontext
from functools import cache, partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from dhaa_jax import DynamicHeadAttention
from dhaa_jax import nnx as dhaa_nnx
from tests.algorithm.layers import assert_close, inputs, random_variables, takes_the_fast_path

pytestmark = pytest.mark.usefixtures("small_slices", "flax_promotes_ranks")
X = inputs(128, 16, 16)
REAL = np.arange(16)[None] < np.random.default_rng(0).integers(2, 17, (128, 1))
LAYER = DynamicHeadAttention(4, budget=0.5)
VARIABLES = random_variables(LAYER, X)
COLLECTIVE = r" (?:all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)[\w-]*\("


def mesh_of(axis_type):
    return jax.make_mesh((4,), ("data",), (axis_type,))


def infer(layer, x, real):
    """Return the output, and its gradient for the input, which needs no collective either."""
    y, pull_back = jax.vjp(lambda x: layer.apply(VARIABLES, x, mask=real[:, None, None]), x)
    return y, pull_back(jnp.cos(y))[0]


def train(layer, params, x, real):
    """Return the parameters' gradient and the next calibration."""

    def loss(params):
        variables = VARIABLES | {"params": params}
        y, state = layer.apply(variables, x, token_mask=real, mutable="calibration")
        return jnp.sin(y).sum(), state

    return jax.grad(loss, has_aux=True)(params)


@cache
def on_one_device(function):
    arguments = (VARIABLES["params"],) * (function is train) + (X, REAL)
    return jax.device_get(jax.jit(partial(function, LAYER.clone(fast_path=False)))(*arguments))


@pytest.mark.parametrize(
    ("axis_type", "how", "settings", "skips_heads"),
    [
        (AxisType.Explicit, "set_mesh", {}, True),
        (AxisType.Auto, "set_mesh", {}, True),
        (AxisType.Auto, "in_shardings", {"fast_path": False}, False),
        (AxisType.Auto, "device_put", {"axis_name": "data"}, True),
        (AxisType.Auto, "device_put", {}, True),
    ],
)
def test_under_jit_it_stays_sharded_with_no_collective(axis_type, how, settings, skips_heads):
    mesh = mesh_of(axis_type)
    rows = NamedSharding(mesh, P("data"))
    arguments = (X, REAL) if how == "in_shardings" else jax.device_put((X, REAL), rows)
    options = {"in_shardings": rows} if how == "in_shardings" else {}

    def compiled(layer):
        return jax.jit(partial(infer, layer), **options).lower(*arguments).compile()

    with jax.set_mesh(mesh) if how == "set_mesh" else nullcontext():
        layer = LAYER.clone(**settings)
        assert takes_the_fast_path(partial(infer, layer), *arguments) == skips_heads
        ours = compiled(layer)
        results = ours(*arguments)
        if how == "set_mesh":
            programs = ours, compiled(nn.MultiHeadDotProductAttention(4))
            used, flaxs = (program.memory_analysis().temp_size_in_bytes for program in programs)
            assert used <= 1.2 * flaxs
    assert not re.search(COLLECTIVE, ours.as_text())
    assert all(x.sharding.is_equivalent_to(rows, 3) for x in results)
    assert_close(results, on_one_device(infer), 1e-3)


def test_heads_are_skipped_by_default_on_one_of_several_devices():
    assert takes_the_fast_path(partial(infer, LAYER), X, REAL)
    rows = NamedSharding(mesh_of(AxisType.Auto), P("data"))
    for options in ({}, {"in_shardings": rows}):
        assert_close(jax.jit(partial(infer, LAYER), **options)(X, REAL), on_one_device(infer), 1e-3)


def test_devices_take_the_masked_form_together_if_a_kernel_closes_over_a_parameter():
    def loss(fast_path, scale, x, heads):
        def kernel(query, key, value):
            return jax.nn.dot_product_attention(scale * query, key, value)

        layer = LAYER.clone(attention_fn=kernel, fast_path=fast_path)
        return jnp.sin(layer.apply(VARIABLES, x, heads=heads)).sum()

    arguments = np.float32(0.5), X, np.where(np.arange(128) < 32, 4, 1)
    specs = {"in_specs": (P(), P("data"), P("data")), "out_specs": P()}
    step = jax.shard_map(jax.grad(partial(loss, True)), mesh=mesh_of(AxisType.Auto), **specs)
    assert_close(
        jax.jit(step)(*arguments), jax.jit(jax.grad(partial(loss, False)))(*arguments), 1e-3
    )


@pytest.mark.parametrize("how", ["explicit mesh", "shard_map", "pmap"])
def test_training_gives_one_devices_gradient_and_calibration(how):
    mesh, layer = mesh_of(AxisType.Explicit), LAYER.clone(axis_name="data")
    rows, step = jax.device_put((X, REAL), NamedSharding(mesh, P("data"))), partial(train, layer)
    if how == "shard_map":
        step = jax.shard_map(step, mesh=mesh, in_specs=(P(), P("data"), P("data")), out_specs=P())
    if how == "pmap":

        def summed(*arguments):
            gradient, state = train(layer, *arguments)
            return jax.lax.psum(gradient, "data"), state

        step = jax.pmap(summed, "data", in_axes=(None, 0, 0), out_axes=None)
        rows = X.reshape(4, 32, 16, 16), REAL.reshape(4, 32, 16)
    with jax.set_mesh(mesh) if how == "explicit mesh" else nullcontext():
        assert takes_the_fast_path(step, VARIABLES["params"], *rows)
        lowered = (step if how == "pmap" else jax.jit(step)).lower(VARIABLES["params"], *rows)
        program = lowered.compile()
        results = program(VARIABLES["params"], *rows)
    assert_close(results, on_one_device(train), 1e-3)
    # Only scores and the parameters' gradients travel: nothing as large as a device's activations.
    for line in filter(partial(re.search, COLLECTIVE), program.as_text().splitlines()):
        for shape in re.findall(r"\[([\d,]+)\]", re.split(COLLECTIVE, line)[0]):
            assert np.prod([int(size) for size in shape.split(",")]) < X.size / 4


@pytest.mark.parametrize("policy", ["routed", "novelty"])
def test_other_policies_stay_sharded_with_no_collective(policy):
    layer, mesh = LAYER.clone(policy=policy, fast_path=False), mesh_of(AxisType.Explicit)
    run = jax.jit(partial(layer.apply, random_variables(layer, X), is_causal=True))
    expected = run(X)
    with jax.set_mesh(mesh):
        x = jax.device_put(X, P("data"))
        program = run.lower(x).compile()
        assert_close(program(x), expected, 1e-4)
    assert not re.search(COLLECTIVE, program.as_text())


def test_the_nnx_layer_decodes_under_an_explicit_mesh_with_sharded_heads():
    mesh = jax.make_mesh((2, 2), ("data", "model"), (AxisType.Explicit,) * 2)
    expected = jax.jit(partial(LAYER.apply, is_causal=True))(VARIABLES, X[:, :3])
    with jax.set_mesh(mesh):
        layer = dhaa_nnx.DynamicHeadAttention(
            4, 16, budget=0.5, kernel_init=nn.initializers.ones, rngs=nnx.Rngs(0)
        )
        for name, params in VARIABLES["params"].items():
            heads = P("model") if name == "out" else P(None, "model")
            getattr(layer, name).kernel.set_value(jax.device_put(params["kernel"], heads))
            getattr(layer, name).bias.set_value(jnp.asarray(params["bias"]))
        layer.quantiles.set_value(jnp.asarray(VARIABLES["calibration"]["quantiles"]))
        layer.init_cache(X.shape)
        tokens = [jax.device_put(X[:, t : t + 1], P("data")) for t in range(3)]
        step = nnx.jit(lambda layer, x: layer(x, decode=True))
        outputs = [step(layer, x) for x in tokens]
    assert jax.typeof(layer.cached_key[...]).sharding.spec[0] == "data"
    assert_close(np.concatenate(outputs, 1), expected, 1e-4)
