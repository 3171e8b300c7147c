"""Compiling for GPUs that are not there, and estimating the compiled program's time.

XLA's GPU compiler needs only a description of the device. The estimate ranks designs, and is no
measurement: `METHOD` says what it counts.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple, Self
from unittest import mock

from dhaa_jax.errors import DhaaError
from dhaa_jax.experiments.bench.harness import peak_gigabytes
from dhaa_jax.experiments.bench.hlo import Kernel, Program

MAX_DEVICES = 8
DEVICE_KIND = "NVIDIA H100 80GB HBM3"
_MEMORY = 84_929_347_584
# An H100 SXM, in the fields of XLA's GpuDeviceInfoProto.
_DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": _MEMORY,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "threads_per_block_limit": 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}
# What a kernel reaches in practice. Matmuls in float32 run as TF32, at half the rate.
_FLOPS, _BANDWIDTH, _LAUNCH_SECONDS = 750e12, 3e12, 2e-6
# By default, JAX allocates no more than three quarters of a GPU's memory.
USABLE_BYTES = 0.75 * _MEMORY
# Tuning kernels takes a device, and so does choosing between Triton's matmuls and those of cuBLAS.
_XLA_FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"

METHOD = (
    "The estimate charges each kernel the longest of its matmuls at 750 TFLOP/s (375 in float32), "
    "its memory traffic at 3 TB/s, and 2 microseconds. It leaves out the L2 cache, the traffic "
    f"between devices, and the host. A program fits if it needs under {USABLE_BYTES / 1e9:.0f} GB, "
    "which is JAX's default share of an H100."
)


class Target(NamedTuple):
    """A number of H100s in one machine."""

    devices: int

    def __str__(self) -> str:
        return f"{self.devices} x H100"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `h100` or `h100:8`, and prepare this process. Call it before JAX is first used."""
        found = re.fullmatch(r"h100(?::(\d{1,4}))?", text.lower())
        if not found or not 1 <= int(found[1] or 1) <= MAX_DEVICES:
            raise DhaaError(f"--compile-for {text}: expected h100:N, for 1 to {MAX_DEVICES} GPUs")
        if not find_spec("jax_cuda13_plugin"):
            raise DhaaError(
                "--compile-for needs XLA's GPU compiler, on Linux with Python 3.12 or later: "
                "pip install 'dhaa-jax[estimate]'"
            )
        os.environ["JAX_PLATFORMS"] = "cpu"
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_XLA_FLAGS}".strip()
        return cls(int(found[1] or 1))

    @contextmanager
    def compiling(self) -> Iterator[tuple[Any, ...]]:
        """Yield devices that can be compiled for, given `jax.ShapeDtypeStruct` inputs.

        Meanwhile, code that asks `jax.default_backend` traces the form that it has for a GPU.
        """
        import jax
        from jax.experimental import topologies

        fields = " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
        description = (
            f'platform_name: "CUDA" device_description_str: "{DEVICE_KIND}" '
            "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 29 } "
            f"gpu_device_info {{ {fields} }}"
        )
        layout = f"1x1x{self.devices}"
        topology = topologies.get_topology_desc(
            "h100", "cuda", topology=layout, target_config=description
        )
        with mock.patch.object(jax, "default_backend", return_value="gpu"):
            yield tuple(topology.devices)


def kernel_seconds(kernel: Kernel) -> float:
    """The time that one kernel is charged."""
    rate = _FLOPS / 2 if kernel.dtype == "f32" else _FLOPS
    return max(kernel.flops / rate, kernel.traffic / _BANDWIDTH, _LAUNCH_SECONDS)


def estimate(compiled: Any) -> dict[str, Any]:
    """Estimate one device's work for one call of a compiled program."""
    kernels = list(Program(compiled.as_text(), kernel_seconds).kernels())
    peak = peak_gigabytes(compiled)
    return {
        "milliseconds": 1e3 * sum(map(kernel_seconds, kernels)),
        "kernels": len(kernels),
        "gigabytes_moved": sum(kernel.traffic for kernel in kernels) / 1e9,
        "teraflops": sum(kernel.flops for kernel in kernels) / 1e12,
        "peak_gigabytes": peak,
        "fits": 1e9 * peak < USABLE_BYTES,
    }
