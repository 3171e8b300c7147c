"""The machine's rate on one large matrix product, in its faster operand order."""

import time
from typing import Any

import jax

from benchmarks.sides.serve import Work, serve


def prepare(dtype: str) -> Work:
    """Each round reports FLOPs as its amount."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    a, b = jax.random.normal(jax.random.key(0), (2, size, size), dtype)
    products = jax.jit(lambda a, b: a @ b), jax.jit(lambda a, b: a @ b.T)

    def multiply() -> dict[str, Any]:
        times = []
        for product in products:
            started = time.perf_counter()
            for _ in range(6):
                product(a, b).block_until_ready()
            times.append(time.perf_counter() - started)
        return {"amount": 6 * 2 * size**3, "seconds": min(times)}

    return multiply


if __name__ == "__main__":
    serve(prepare, "jax")
