"""Speed presets: the Pareto front of BLEU and speed over beam, margin and budget."""

import math
import os
from collections.abc import Sequence
from functools import partial
from itertools import count, pairwise, product

import msgspec
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.splits import sample
from dhaa_jax.engines.protocol import finite_or_none
from dhaa_jax.model.model import Model, SpeedPreset
from dhaa_jax.model.weights import named_arrays
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.training.evaluation.figures import as_png
from dhaa_jax.training.evaluation.scores import bleu_of_each
from dhaa_jax.training.evaluation.timing import time_alternately
from dhaa_jax.translation.options import DEFAULT_MARGIN, Request, make_request
from dhaa_jax.translation.pipeline import Pipeline

_ROUNDS = 5
MAX_PAIRS = 2000
_TIMED_LINES = 250
_BEAMS = 2, 3, 4
_MARGINS = 0.5, 1.0, 1.5, DEFAULT_MARGIN
# The cost of one pass over the text is counted as parameters times characters. Above this cost,
# fewer settings are tried, and they are timed on a part of the text.
_THOROUGH_COST = 5 * 10**11
# Each preset is at least this many times as fast as the one before. Less may be only noise.
MIN_STEP = 1.1


def _requests(model: Model, tiers: Sequence[int], thorough: bool) -> list[Request]:
    """List the settings to try, the default first. Only an elastic model's budget is varied."""
    default, budgets = make_request(model), [model.allocation.budget]
    requests = [default, make_request(model, beam=1)]
    if thorough:
        requests.append(make_request(model, margin=math.inf))
    if model.allocation.elastic:
        budgets = [tier / model.spec.heads for tier in tiers]
        between = [(low + high) / 2 for low, high in pairwise(budgets)]
        requests += [make_request(model, beam=1, budget=budget) for budget in budgets + between]
    beams = sorted({*_BEAMS, default.search.beam}) if thorough else [2]
    for beam, margin, budget in product(beams, _MARGINS if thorough else [1.0], budgets):
        requests.append(make_request(model, beam=beam, budget=budget, margin=margin))
    # `dhaa translate` asks for detailed results, so time those.
    return [
        r._replace(detailed=True, search=r.search._replace(scored=True))
        for r in dict.fromkeys(requests)
    ]


def measure_settings(
    pipeline: Pipeline, pairs: list[Pair], tiers: Sequence[int], progress: Progress = silent
) -> list[SpeedPreset]:
    """Measure the BLEU and speed of each candidate setting. The first result is the default's.

    An elastic model is tried at `tiers`, and between them. The settings take turns, and a speed is
    the median over the rounds of the default's time divided by the setting's. A long text is timed
    in more rounds on a part of it, because a machine's speed drifts within a long round.
    """
    pairs = list(sample(pairs, MAX_PAIRS, 0))
    sources, references = [source for source, _ in pairs], [target for _, target in pairs]
    size = sum(array.size for _, array in named_arrays(pipeline.model.stored_weights))
    cost = size * sum(map(len, sources)) / _THOROUGH_COST
    thorough, parts = cost <= 1, len(sources) // _TIMED_LINES
    requests = _requests(pipeline.model, tiers, thorough)
    timed = sources[:: max(1, parts, math.ceil(cost))]
    rounds = _ROUNDS * max(1, parts // math.ceil(max(1, cost)) // 2)
    texts: dict[Request, list[str]] = {}
    done, passes = count(), 1 + rounds + (timed != sources)

    def translate(lines: list[str], request: Request) -> None:
        progress("measuring", next(done), passes * len(requests))
        texts[request] = pipeline.run(lines, request).texts()

    times = time_alternately({r: partial(translate, timed, r) for r in requests}, rounds)
    if timed != sources:
        for request in requests:
            translate(sources, request)
    # Other programs disturb CPU time far less than the clock. But CPU time leaves out an
    # accelerator's work, and Windows counts it too coarsely.
    clock = "cpu_seconds" if pipeline.engine.name == "native" and os.name != "nt" else "seconds"
    default = np.array(times[requests[0]][clock])
    measured = [
        SpeedPreset(
            beam=request.search.beam,
            margin=finite_or_none(request.search.margin),
            recombine=request.search.recombine,
            budget=request.budget,
            bleu=round(bleu, 2),
            speed=float(np.median(default / times[request][clock])),
        )
        for request, bleu in zip(requests, bleu_of_each(texts.values(), references), strict=True)
    ]
    return with_consistent_speeds(measured)


def _does_no_more_work(first: SpeedPreset, second: SpeedPreset) -> bool:
    margins = [math.inf if preset.margin is None else preset.margin for preset in (first, second)]
    is_narrower = first.beam == 1 or (first.beam <= second.beam and margins[0] <= margins[1])
    return is_narrower and first.budget <= second.budget


def with_consistent_speeds(measured: list[SpeedPreset]) -> list[SpeedPreset]:
    """Correct timing noise by which a setting seems slower than one that does more work.

    A setting's speed is bounded below by those that do more work, and above by those that do less.
    It becomes the mean of the two tightest bounds, relative to that of the first setting.
    """
    speeds = []
    for preset in measured:
        at_least = max(other.speed for other in measured if _does_no_more_work(preset, other))
        at_most = min(other.speed for other in measured if _does_no_more_work(other, preset))
        speeds.append((at_least + at_most) / 2)
    return [
        msgspec.structs.replace(preset, speed=max(0.01, round(speed / speeds[0], 2)))
        for preset, speed in zip(measured, speeds, strict=True)
    ]


def pareto_front(measured: list[SpeedPreset]) -> tuple[SpeedPreset, ...]:
    """Keep each setting that has a higher BLEU than all that are as fast, slowest first."""
    front: list[SpeedPreset] = []
    for preset in sorted(measured, key=lambda preset: (-preset.speed, -preset.bleu)):
        if not front or preset.bleu > front[-1].bleu:
            front.append(preset)
    return tuple(reversed(front))


def choose_presets(measured: list[SpeedPreset]) -> tuple[SpeedPreset, ...]:
    """Thin out the Pareto front, so that speeds differ by `MIN_STEP` from each other and from 1.

    `measured[0]` is the default, which is the only setting that may have a speed near 1.
    """
    default, *others = measured
    distinct = [other for other in others if max(other.speed, 1 / other.speed) >= MIN_STEP]
    presets: list[SpeedPreset] = []
    for preset in pareto_front([default, *distinct]):
        if not presets or preset.speed >= MIN_STEP * presets[-1].speed:
            presets.append(preset)
    return tuple(presets)


def presets_png(measured: list[SpeedPreset], front: Sequence[SpeedPreset]) -> bytes:
    """Plot BLEU against speed, marking the presets. `measured[0]` is the default."""
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    speeds, scores = [r.speed for r in measured], [r.bleu for r in measured]
    axes.plot(speeds, scores, ".", color="silver", label="other settings tried")
    axes.plot([r.speed for r in front], [r.bleu for r in front], color="C0", zorder=1)
    for budget in sorted({preset.budget for preset in front}, reverse=True):
        group = [preset for preset in front if preset.budget == budget]
        beams = ", ".join(dict.fromkeys(str(preset.beam) for preset in group))
        label = f"presets, budget {budget:.3g}: beam {beams}"
        axes.plot([r.speed for r in group], [r.bleu for r in group], "o", label=label)
    axes.plot(speeds[0], scores[0], "kx", markersize=10, label="the default")
    axes.set(xscale="log", xlabel="times as fast as the default", ylabel="validation BLEU")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    return as_png(figure)
