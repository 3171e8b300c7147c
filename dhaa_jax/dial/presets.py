"""Measuring settings of beam, margin and budget, and keeping those that no others beat."""

import io
import itertools
import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from dhaa_jax.corpus.pair_file import Pair
from dhaa_jax.corpus.splits import sample
from dhaa_jax.engines.protocol import finite_or_none
from dhaa_jax.evaluation.scores import bleu_of_each
from dhaa_jax.evaluation.timing import time_alternately
from dhaa_jax.model.model import Model, SpeedPreset
from dhaa_jax.model.weights import named_arrays
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.translation.options import DEFAULT_MARGIN, Request, make_request
from dhaa_jax.translation.pipeline import Pipeline

ROUNDS = 5
MAX_PAIRS = 2000
_TIMED_LINES = 250
_BEAMS = 2, 3, 4
_MARGINS = 0.5, 1.0, DEFAULT_MARGIN
# Parameters times characters, which a pass costs. Above this, fewer settings are tried, and they
# are timed on a part of the text.
_THOROUGH_COST = 5 * 10**11


def _requests(model: Model, thorough: bool) -> list[Request]:
    """The default first. Only an elastic model is tried at other budgets than its own."""
    own, budgets = make_request(model), [model.allocation.budget]
    requests = [
        own,
        *[make_request(model, margin=math.inf)] * thorough,
        make_request(model, beam=1),
    ]
    if model.allocation.elastic:
        budgets = [tier / model.spec.heads for tier in model.spec.tiers]
        between = [(low + high) / 2 for low, high in pairwise(budgets)]
        requests += [make_request(model, beam=1, budget=budget) for budget in budgets + between]
    beams, margins = (sorted({*_BEAMS, own.search.beam}), _MARGINS) if thorough else ([2], [1.0])
    for beam, margin, budget in product(beams, margins, budgets):
        requests.append(make_request(model, beam=beam, budget=budget, margin=margin))
    # With the detail that the command asks for, so that its speeds are the stored ones.
    return [
        r._replace(detailed=True, search=r.search._replace(scored=True))
        for r in dict.fromkeys(requests)
    ]


def measure_settings(
    pipeline: Pipeline, pairs: list[Pair], progress: Progress = silent, rounds: int = ROUNDS
) -> list[SpeedPreset]:
    """Every setting that is tried, with the default first.

    A speed is the median, over rounds in which all take turns, of the default's time over its own.
    A long text gets more rounds on a part of it, since a machine's speed drifts within a long one.
    """
    pairs = list(sample(pairs, MAX_PAIRS, 0))
    sources, references = [source for source, _ in pairs], [target for _, target in pairs]
    size = sum(array.size for _, array in named_arrays(pipeline.model.weights))
    cost = size * sum(map(len, sources)) / _THOROUGH_COST
    requests, parts = _requests(pipeline.model, cost <= 1), len(sources) // _TIMED_LINES
    timed = sources[:: max(parts, math.ceil(cost))]
    rounds *= max(1, parts // 2) if cost <= 1 else 1
    texts: dict[Request, list[str]] = {}
    done, passes = itertools.count(), 1 + rounds + (timed != sources)

    def translate(lines: list[str], request: Request) -> None:
        progress("measuring", next(done), passes * len(requests))
        texts[request] = pipeline.run(lines, request).texts()

    times = time_alternately({r: partial(translate, timed, r) for r in requests}, rounds)
    for request in requests if timed != sources else ():
        translate(sources, request)
    default = np.array(times[requests[0]]["seconds"])
    return [
        SpeedPreset(
            beam=request.search.beam,
            margin=finite_or_none(request.search.margin),
            budget=request.budget,
            bleu=round(bleu, 2),
            speed=max(0.01, round(float(np.median(default / times[request]["seconds"])), 2)),
        )
        for request, bleu in zip(requests, bleu_of_each(texts.values(), references), strict=True)
    ]


def pareto_front(measured: list[SpeedPreset]) -> tuple[SpeedPreset, ...]:
    """The ladder: slowest first, and each rung with a higher BLEU than all that are as fast."""
    ladder: list[SpeedPreset] = []
    for rung in sorted(measured, key=lambda rung: (-rung.speed, -rung.bleu)):
        if not ladder or rung.bleu > ladder[-1].bleu:
            ladder.append(rung)
    return tuple(reversed(ladder))


def draw_ladder(axes: Axes, measured: list[SpeedPreset], ladder: Sequence[SpeedPreset]) -> None:
    """BLEU against speed. The first of `measured` is the default."""
    speeds, scores = [r.speed for r in measured], [r.bleu for r in measured]
    axes.plot(speeds, scores, ".", color="silver", label="other settings tried")
    axes.plot([r.speed for r in ladder], [r.bleu for r in ladder], color="C0", zorder=1)
    for budget in sorted({rung.budget for rung in ladder}, reverse=True):
        own = [rung for rung in ladder if rung.budget == budget]
        beams = ", ".join(dict.fromkeys(str(rung.beam) for rung in own))
        label = f"ladder, budget {budget:.3g}: beam {beams}"
        axes.plot([r.speed for r in own], [r.bleu for r in own], "o", label=label)
    axes.plot(speeds[0], scores[0], "kx", markersize=10, label="the default")
    axes.set(xscale="log", xlabel="times as fast as the default", ylabel="validation BLEU")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)


def ladder_png(measured: list[SpeedPreset], ladder: Sequence[SpeedPreset]) -> bytes:
    """`draw_ladder` alone, with its legend."""
    figure, image = Figure(figsize=(7, 4.5), layout="constrained"), io.BytesIO()
    draw_ladder(axes := figure.subplots(), measured, ladder)
    axes.legend(fontsize="small")
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()
