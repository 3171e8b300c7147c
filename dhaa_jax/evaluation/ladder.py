"""Measuring settings of beam, margin and budget, and keeping those that no others beat."""

import itertools
import math
from functools import partial
from itertools import pairwise, product

import numpy as np

from dhaa_jax.data.pair_file import Pair
from dhaa_jax.data.splits import sample
from dhaa_jax.engines.protocol import finite_or_none
from dhaa_jax.evaluation.scores import bleu_of_each
from dhaa_jax.model.model import Model, Rung
from dhaa_jax.model.weights import named_arrays
from dhaa_jax.progress import Progress, silent
from dhaa_jax.timer import time_alternately
from dhaa_jax.translation.request import DEFAULT_MARGIN, Request, make_request
from dhaa_jax.translation.translator import Translator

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
        requests += [make_request(model, 1, budget) for budget in budgets + between]
    beams, margins = (sorted({*_BEAMS, own.search.beam}), _MARGINS) if thorough else ([2], [1.0])
    for beam, margin, budget in product(beams, margins, budgets):
        requests.append(make_request(model, beam, budget, margin=margin))
    # With the detail that the command asks for, so that its speeds are the stored ones.
    return [
        r._replace(detailed=True, search=r.search._replace(scored=True))
        for r in dict.fromkeys(requests)
    ]


def measure_settings(
    translator: Translator, pairs: list[Pair], progress: Progress = silent, rounds: int = ROUNDS
) -> list[Rung]:
    """Every setting that is tried, with the default first.

    A speed is the median, over rounds in which all take turns, of the default's time over its own.
    A long text gets more rounds on a part of it, since a machine's speed drifts within a long one.
    """
    pairs = list(sample(pairs, MAX_PAIRS, 0))
    sources, references = [source for source, _ in pairs], [target for _, target in pairs]
    size = sum(array.size for _, array in named_arrays(translator._model.weights))
    cost = size * sum(map(len, sources)) / _THOROUGH_COST
    requests, parts = _requests(translator._model, cost <= 1), len(sources) // _TIMED_LINES
    timed = sources[:: max(parts, math.ceil(cost))]
    rounds *= max(1, parts // 2) if cost <= 1 else 1
    texts: dict[Request, list[str]] = {}
    done, passes = itertools.count(), 1 + rounds + (timed != sources)

    def translate(lines: list[str], request: Request) -> None:
        progress("measuring", next(done), passes * len(requests))
        texts[request] = translator._run(lines, request).texts()

    times = time_alternately({r: partial(translate, timed, r) for r in requests}, rounds)
    for request in requests if timed != sources else ():
        translate(sources, request)
    default = np.array(times[requests[0]]["seconds"])
    return [
        Rung(
            beam=request.search.beam,
            margin=finite_or_none(request.search.margin),
            budget=request.budget,
            bleu=round(bleu, 2),
            speed=max(0.01, round(float(np.median(default / times[request]["seconds"])), 2)),
        )
        for request, bleu in zip(requests, bleu_of_each(texts.values(), references), strict=True)
    ]


def unbeaten(measured: list[Rung]) -> tuple[Rung, ...]:
    """The ladder: slowest first, and each rung with a higher BLEU than all that are as fast."""
    ladder: list[Rung] = []
    for rung in sorted(measured, key=lambda rung: (-rung.speed, -rung.bleu)):
        if not ladder or rung.bleu > ladder[-1].bleu:
            ladder.append(rung)
    return tuple(reversed(ladder))
