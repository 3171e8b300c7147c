"""`dhaa bench train`: the compiled step, with static attention and with DHAA."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np

from dhaa_jax.experiments.bench import estimate
from dhaa_jax.experiments.bench.harness import peak_gigabytes, speeds, timed
from dhaa_jax.experiments.bench.report import Column, Report
from dhaa_jax.experiments.bench.samples import Sample, Step, one_pool
from dhaa_jax.model.network.params import to_params
from dhaa_jax.model.settings.model_settings import as_static
from dhaa_jax.model.settings.schema import Config, changed
from dhaa_jax.runtime import Progress
from dhaa_jax.training.compiled.initial_weights import initial_weights
from dhaa_jax.training.hardware import PEAK_FLOPS, peak_flops
from dhaa_jax.training.stepper import Stepper, lower_step, network_of

_ATTENTION = Column("attention", "attention"), Column("head_share", "heads", ".0%")
_COMPILING = Column("compilations", "programs", "d"), Column("compile_seconds", "compile s", ".0f")
_MEASURED = (
    *_ATTENTION,
    Column("tokens_per_second", "target tokens/s", ",.0f"),
    Column("relative_time", "relative time", ".2f"),
    Column("milliseconds", "ms a step", ",.1f"),
    Column("mfu", "MFU", ".1%"),
    Column("peak_gigabytes", "peak GB", ",.2f"),
    *_COMPILING,
)
_ESTIMATED = (
    *_ATTENTION,
    Column("tokens_per_second", "estimated tokens/s", ",.0f"),
    Column("mfu", "estimated MFU", ".1%"),
    *estimate.COLUMNS,
    *_COMPILING,
)


def arms(config: Config, budgets: Sequence[float], scopes: Sequence[str]) -> dict[str, Config]:
    """Static attention, and then the config's policy at each budget in each scope."""
    allocation = config.allocation
    result = {"static": as_static(config)}
    policy = "dhaa" if allocation.policy == "static" else allocation.policy
    given: Sequence[float | None] = budgets
    for scope, budget in product(scopes or [allocation.scope], given or [None]):
        settings: dict[str, Any] = {"allocation.policy": policy, "allocation.scope": scope}
        if budget is not None:
            settings |= {"allocation.budget": budget, "allocation.layer_budgets": None}
            settings |= {"train.elastic": False}
        arm = changed(config, settings, "--budget and --scope")
        how = "elastic" if arm.train.elastic else f"budget {np.mean(arm.layer_budgets):.3g}"
        result[f"{'DHAA' if policy == 'dhaa' else policy}, {scope}, {how}"] = arm
    return result


def _title(config: Config, sample: Sample) -> str:
    model, train = config.model, config.train
    parts = f" in {train.accumulate} parts" * (train.accumulate != 1)
    size = (
        f"{train.batch_pairs} pairs" if train.batch_pairs else f"{train.batch_tokens:,} positions"
    )
    return (
        f"Training {model.encoder_layers}+{model.decoder_layers} layers of width {model.width:,} "
        f"in {model.dtype}, on {sample.name}: {size} a step{parts}, "
        f"in rows of {train.row_length}"
    )


def _totals(config: Config, steps: Sequence[Step]) -> tuple[int, float, float]:
    """The steps' real target tokens, their model FLOPs, and their share of the heads."""
    tokens = sum(np.count_nonzero(work.batch.target[:, 1]) for work, _ in steps)
    heads = sum(counts.heads for _, counts in steps) / sum(c.source_tokens for _, c in steps)
    share = heads / config.model.heads
    if config.allocation.is_routed:
        share = float(np.mean(config.layer_budgets))
    return int(tokens), sum(counts.flops for _, counts in steps), float(share)


def _run(stepper: Stepper, steps: Sequence[Step]) -> None:
    """Take the steps as training does, with one in flight. A rate of 0 costs the same as any."""
    before = None
    for work, _ in steps:
        output = stepper.step(work, 0.0, (False, False))
        jax.block_until_ready(before)
        before = output
    jax.block_until_ready(before)


def measure(
    configs: dict[str, Config], sample: Sample, steps: int, rounds: int, progress: Progress
) -> Report:
    """Time `steps` steps of each arm, in which each program has its share of a whole pool."""
    rows, contenders, flops = {}, {}, {}
    for name, config in configs.items():
        progress(f"planning batches: {name}", 0, None)
        pool = sorted(one_pool(config, sample), key=lambda step: str(step[0].signature))
        chosen = [pool[int((i + 0.5) * len(pool) / steps)] for i in range(steps)]
        network = network_of(config, sample.vocabulary)
        params = to_params(network.spec, initial_weights(network.spec, config.seed))
        stepper = Stepper(config.train, network, params)
        programs = {work.signature: work for work, _ in pool}
        started, peaks = time.perf_counter(), list[float]()
        for work in programs.values():
            progress(f"compiling: {name}", len(peaks), len(programs))
            peaks.append(peak_gigabytes(stepper.compile(work)))
        tokens, flops[name], head_share = _totals(config, chosen)
        contenders[name] = timed(partial(_run, stepper, chosen), tokens)
        rows[name] = {
            "attention": name,
            "head_share": head_share,
            "peak_gigabytes": max(peaks),
            "compilations": len(programs),
            "compile_seconds": time.perf_counter() - started,
        }
    peak = peak_flops()
    for name, result in speeds(contenders, rounds, progress).items():
        seconds = result["seconds"]["median"]
        rows[name] |= {
            "tokens_per_second": result["rate"],
            "relative_time": result["speed_of_first"],
            "milliseconds": 1e3 * seconds / steps,
            "mfu": flops[name] / seconds / peak,
        }
    kind = jax.devices()[0].device_kind
    basis = "published bfloat16 peak" if kind in PEAK_FLOPS else "measured matmul rate"
    note = (
        f"Medians and ranges of {rounds} rounds of {steps} steps, without compiling. MFU is the "
        f"model's FLOPs on real tokens, over the devices' {basis} of {peak / 1e12:,.2f} TFLOP/s. "
        "Peak memory is one device's, as the compiler plans it."
    )
    title = _title(configs["static"], sample)
    return Report(title, _MEASURED, list(rows.values()), "tokens_per_second", [note])


def compile_for(
    target: estimate.Target, configs: dict[str, Config], sample: Sample, progress: Progress
) -> Report:
    """Estimate each arm's mean step over a whole pool, from its programs as compiled for GPUs."""
    rows = []
    for name, config in configs.items():
        progress(f"planning batches: {name}", 0, None)
        pool = one_pool(config, sample, target.devices)
        network = network_of(config, sample.vocabulary)
        programs = {work.signature: work for work, _ in pool}
        started, estimates = time.perf_counter(), list[dict[str, Any]]()
        with target.compiling() as devices:
            for work in programs.values():
                progress(f"compiling: {name}", len(estimates), len(programs))
                compiled = lower_step(config.train, network, work, devices).compile()
                estimates.append(estimate.estimate(compiled))
        uses = list(Counter(work.signature for work, _ in pool).values())
        row: dict[str, Any] = {
            key: float(np.average([each[key] for each in estimates], weights=uses))
            for key in ("milliseconds", "kernels", "gigabytes_moved", "teraflops")
        }
        tokens, flops, head_share = _totals(config, pool)
        seconds = row["milliseconds"] / 1e3 * len(pool)
        row |= {
            "tokens_per_second": tokens / seconds,
            "mfu": flops / seconds / target.devices / PEAK_FLOPS[estimate.DEVICE_KIND],
            "peak_gigabytes": max(each["peak_gigabytes"] for each in estimates),
            "fits": all(each["fits"] for each in estimates),
            "compilations": len(programs),
            "compile_seconds": time.perf_counter() - started,
        }
        rows.append({"attention": name, "head_share": head_share} | row)
    notes = [
        "Tokens a second and MFU are of all the devices, and the rest is of one step on one. "
        + estimate.METHOD
    ]
    if not all(row["fits"] for row in rows):
        notes.append("To make a step fit, raise train.accumulate or lower train.batch_tokens.")
    title = _title(configs["static"], sample)
    return Report(title, _ESTIMATED, rows, "tokens_per_second", notes, str(target))
