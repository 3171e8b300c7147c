"""`dhaa bench train`: the compiled step, with static attention and with DHAA."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np

from dhaa_jax.experiments.bench import estimate
from dhaa_jax.experiments.bench.harness import peak_gigabytes, speeds, timed
from dhaa_jax.experiments.bench.report import Report
from dhaa_jax.experiments.bench.samples import Sample, Step, one_pool
from dhaa_jax.model.network.params import to_params
from dhaa_jax.model.settings.model_settings import as_static
from dhaa_jax.model.settings.schema import Config, changed
from dhaa_jax.runtime import Progress
from dhaa_jax.training.compiled.initial_weights import initial_weights
from dhaa_jax.training.hardware import PEAK_FLOPS, peak_flops
from dhaa_jax.training.stepper import Stepper, lower_step, network_of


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
    parts = "" if train.accumulate == 1 else f" in {train.accumulate} parts"
    size = f"{train.batch_tokens:,} positions"
    if train.batch_pairs:
        size = f"{train.batch_pairs} pairs"
    return (
        f"Training {model.encoder_layers}+{model.decoder_layers} layers of width {model.width:,} "
        f"in {model.dtype}, on {sample.name}: {size} a step{parts}, in rows of {train.row_length}"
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


def _compile(
    name: str, pool: Sequence[Step], compile_step: Callable[[Any], Any], progress: Progress
) -> tuple[list[Any], dict[str, Any]]:
    """Compile each distinct program of a pool. Return the results, and the arm's row so far."""
    programs = {work.signature: work for work, _ in pool}
    started, results = time.perf_counter(), list[Any]()
    for work in programs.values():
        progress(f"compiling: {name}", len(results), len(programs))
        results.append(compile_step(work))
    seconds = time.perf_counter() - started
    return results, {"attention": name, "compilations": len(results), "compile_seconds": seconds}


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
        programs, rows[name] = _compile(name, pool, stepper.compile, progress)
        tokens, flops[name], rows[name]["head_share"] = _totals(config, chosen)
        rows[name]["peak_gigabytes"] = max(map(peak_gigabytes, programs))
        contenders[name] = timed(partial(_run, stepper, chosen), tokens)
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
        f"Medians and ranges of {rounds} rounds of {steps} steps, without compiling. Tokens are "
        "those of the targets, and ms are for one step. MFU is the model's FLOPs on real tokens, "
        f"over the devices' {basis} of {peak / 1e12:,.2f} TFLOP/s. Peak memory is one device's, as "
        "the compiler plans it."
    )
    return Report(_title(configs["static"], sample), [*rows.values()], "tokens_per_second", note)


def _estimate_step(config: Config, network: Any, devices: Any, work: Any) -> dict[str, Any]:
    return estimate.estimate(lower_step(config.train, network, work, devices).compile())


def compile_for(
    target: estimate.Target, configs: dict[str, Config], sample: Sample, progress: Progress
) -> Report:
    """Estimate each arm's mean step over a whole pool, from its programs as compiled for GPUs."""
    rows = []
    for name, config in configs.items():
        progress(f"planning batches: {name}", 0, None)
        pool = one_pool(config, sample, target.devices)
        network = network_of(config, sample.vocabulary)
        with target.compiling() as devices:
            estimate_step = partial(_estimate_step, config, network, devices)
            estimates, row = _compile(name, pool, estimate_step, progress)
        uses = list(Counter(work.signature for work, _ in pool).values())
        for key in ("milliseconds", "kernels", "gigabytes_moved", "teraflops"):
            row[key] = float(np.average([each[key] for each in estimates], weights=uses))
        tokens, flops, row["head_share"] = _totals(config, pool)
        seconds = row["milliseconds"] / 1e3 * len(pool)
        row["tokens_per_second"] = tokens / seconds
        row["mfu"] = flops / seconds / target.devices / PEAK_FLOPS[estimate.DEVICE_KIND]
        row["peak_gigabytes"] = max(each["peak_gigabytes"] for each in estimates)
        row["fits"] = all(each["fits"] for each in estimates)
        rows.append(row)
    note = "Target tokens a second and MFU are of all the devices, and the rest is of one step on "
    note += f"one device. {estimate.METHOD}"
    if not all(row["fits"] for row in rows):
        note += " To make a step fit, raise train.accumulate or lower train.batch_tokens."
    return Report(_title(configs["static"], sample), rows, "tokens_per_second", note, str(target))
