"""What a lower budget saves in the JAX engine, at the paper's size."""

from argparse import Namespace
from typing import Any

from benchmarks.harness import Side, compare, running
from benchmarks.peer import scored
from dhaa_jax.storage.run_folder import RunFolder


def budget(options: Namespace) -> dict[str, Any]:
    """A `paper`-size model at the budget that it was trained with, beside itself with all heads."""
    run = RunFolder(options.paper_model)
    config, pairs = run.config, run.held_out_pairs("valid")
    widths = {"all heads": config.model.heads, f"budget {config.budget:g}": None}
    sides = {
        n: Side("dhaa_translation", model=options.paper_model, engine="jax", heads=h)
        for n, h in widths.items()
    }
    calls = [[source for source, _ in pairs] * 2]
    with running(sides):
        return scored(compare(sides, options.rounds, calls=calls, beam=1), pairs)
