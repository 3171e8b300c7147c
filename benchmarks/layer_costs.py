"""The layer's memory and FLOPs beside Flax's, read from compiled programs, so no clock is needed.

It simulates four devices, and so `costs` runs it as a process of its own.
"""

import json
import os
import runpy
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from benchmarks.harness import ROOT
from dhaa_jax import DynamicHeadAttention

_HEADS, _WIDTH = 8, 512


def _temporary_bytes(x: jax.ShapeDtypeStruct, backward: bool, layer: Any) -> float:
    def loss(params: Any, calibration: Any, x: Any) -> Any:
        return (layer.apply({"params": params, "calibration": calibration}, x) ** 2).sum()

    example = jax.ShapeDtypeStruct((1, 2, _WIDTH), "f")
    variables = jax.eval_shape(DynamicHeadAttention(_HEADS).init, jax.random.key(0), example)
    function = jax.jit(jax.grad(loss, (0, 2)) if backward else loss)
    program: Any = function.lower(variables["params"], variables["calibration"], x).compile()
    return float(program.memory_analysis().temp_size_in_bytes)


def _decoding(layer: Any) -> tuple[float, float]:
    """Return a step's FLOPs and the cache's bytes, for 8 sequences of up to 512 tokens."""
    x, token = (jax.ShapeDtypeStruct((8, length, _WIDTH), "f") for length in (512, 1))
    variables = jax.eval_shape(layer.init, jax.random.key(0), x)
    program: Any = jax.jit(partial(layer.apply, mutable="cache")).lower(variables, token).compile()
    size = sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(variables["cache"]))
    return program.cost_analysis()["flops"], size


def _both(measure: Callable[[Any], Any], fast_path: bool | None = None, **options: Any) -> Any:
    ours = DynamicHeadAttention(_HEADS, budget=0.5, fast_path=fast_path, **options)
    return measure(nn.MultiHeadDotProductAttention(_HEADS, **options)), measure(ours)


def _measure() -> dict[str, dict[str, float]]:
    example = runpy.run_path(str(ROOT / "examples" / "blockwise_attention.py"))
    kernel = partial(example["blockwise_attention"], is_causal=True)
    long = jax.ShapeDtypeStruct((1, 8192, _WIDTH), "f")
    pairs = {
        f"temporary bytes, 8,192 causal tokens, {name}": _both(
            partial(_temporary_bytes, long, backward), True, attention_fn=kernel
        )
        for name, backward in (("forward", False), ("with the gradient", True))
    }
    flops, cache = zip(*_both(_decoding, decode=True), strict=True)
    pairs |= {"FLOPs of a decoding step": flops, "bytes of the cache": cache}
    for name, kind in (("explicit", AxisType.Explicit), ("automatic", AxisType.Auto)):
        mesh = jax.make_mesh((4,), ("data",), (kind,))
        rows = NamedSharding(mesh, PartitionSpec("data"))
        batch = jax.ShapeDtypeStruct((64, 256, _WIDTH), "f", sharding=rows)
        with jax.set_mesh(mesh):
            measured = _both(partial(_temporary_bytes, batch, True))
        pairs[f"temporary bytes on an {name} mesh of four, with the gradient"] = measured
    return {name: {"Flax": theirs, "ours": ours} for name, (theirs, ours) in pairs.items()}


def costs(_: Namespace) -> dict[str, Any]:
    """Memory at a great length and on a mesh, and the cost of decoding, at budget 0.5."""
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    env["JAX_NUMPY_RANK_PROMOTION"] = "allow"  # Flax's layer needs it
    command = [sys.executable, "-m", "benchmarks.layer_costs"]
    return dict(json.loads(subprocess.check_output(command, cwd=ROOT, env=env)))


if __name__ == "__main__":
    print(json.dumps(_measure()))
