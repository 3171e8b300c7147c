"""An elastic model's quality and time along its dial, against one width for every sentence."""

import time
from typing import Any

import numpy as np

from dhaa_jax.data.corpus import Pair
from dhaa_jax.runtime.engine import Engine
from dhaa_jax.runtime.evaluation import evaluate
from dhaa_jax.runtime.request import Request
from dhaa_jax.runtime.translator import translate_lines

_KEPT = ("bleu", "chrf", "head_share", "flop_share")


def measure_dial(engine: Engine, pairs: list[Pair], rounds: int = 3) -> list[dict[str, Any]]:
    """For each head count: its budget, and the scores if heads are `allocated` or `uniform`.

    At a tier's own budget the two are the same thing. All are timed in turn, once compiled, and
    `time_share` is the median over the rounds of the time against that round's at budget 1.
    """
    config, sources = engine.model.config, [source for source, _ in pairs]
    total, points = config.model.heads, []
    for heads in range(config.tiers[0], total + 1):
        allocated = Request(config.search, heads / total, None)
        uniform = allocated if heads in config.tiers else allocated._replace(heads=heads)
        points.append({"allocated": allocated, "uniform": uniform})
    requests = list(dict.fromkeys(request for point in points for request in point.values()))
    reports = {request: evaluate(engine, pairs, request).report for request in requests}
    seconds: dict[Request, list[float]] = {request: [] for request in requests}
    for number in range(rounds):
        for request in requests[:: -1 if number % 2 else 1]:
            started = time.perf_counter()
            translate_lines(engine, sources, request)
            seconds[request].append(time.perf_counter() - started)

    def scores(request: Request) -> dict[str, float]:
        shares = np.divide(seconds[request], seconds[requests[-1]])
        return {name: reports[request][name] for name in _KEPT} | {
            "seconds": float(np.median(seconds[request])),
            "time_share": float(np.median(shares)),
        }

    return [
        {"budget": point["allocated"].budget} | {way: scores(r) for way, r in point.items()}
        for point in points
    ]
