"""An elastic model's quality and speed at each budget, against a uniform head count."""

import math
from functools import partial
from threading import Event

import numpy as np

from dhaa_jax.corpus.pair_file import Pair
from dhaa_jax.evaluation.report import evaluate
from dhaa_jax.evaluation.timing import time_alternately
from dhaa_jax.model.model import Model
from dhaa_jax.study.results import Dial, with_times
from dhaa_jax.translation.options import Request, make_request
from dhaa_jax.translation.pipeline import Pipeline

_METRICS = ("bleu", "chrf", "head_share", "flop_share")


def _points(model: Model) -> list[dict[str, Request]]:
    """For each head count, a request that allocates that many on average and a uniform one."""
    total, tiers, points = model.spec.heads, model.spec.tiers, []
    for heads in range(tiers[0], total + 1):
        allocated = make_request(model, margin=math.inf, plain=True)._replace(budget=heads / total)
        uniform = allocated if heads in tiers else allocated._replace(heads=heads)
        points.append({"allocated": allocated, "uniform": uniform})
    return points


def _translate(pipeline: Pipeline, sources: list[str], request: Request) -> list[str]:
    return pipeline.run(sources, request).texts()


def time_dial(
    pipeline: Pipeline, sources: list[str], rounds: int, stop: Event | None = None
) -> Dial:
    """Time each budget. `time_share` is the median over rounds of its time relative to budget 1."""
    points = _points(pipeline.model)
    tasks = {r: partial(_translate, pipeline, sources, r) for p in points for r in p.values()}
    seconds = {r: times["seconds"] for r, times in time_alternately(tasks, rounds, stop).items()}
    full = seconds[points[-1]["allocated"]]
    shares = {r: float(np.median(np.divide(seconds[r], full))) for r in seconds}
    timed = {r: {"seconds": float(np.median(seconds[r])), "time_share": shares[r]} for r in seconds}
    return [{mode: timed[request] for mode, request in point.items()} for point in points]


def measure_dial(pipeline: Pipeline, pairs: list[Pair], rounds: int = 3) -> Dial:
    """Each head count's budget, and the scores and times of `allocated` or `uniform` heads."""
    points = _points(pipeline.model)
    requests = dict.fromkeys(request for point in points for request in point.values())
    reports = {request: evaluate(pipeline, pairs, request).report for request in requests}
    dial = [
        {"budget": point["allocated"].budget}
        | {mode: {name: reports[r][name] for name in _METRICS} for mode, r in point.items()}
        for point in points
    ]
    return with_times(dial, time_dial(pipeline, [source for source, _ in pairs], rounds))
