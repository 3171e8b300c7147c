"""What a user may ask of a model."""

import math
import warnings
from numbers import Integral, Real
from typing import NamedTuple

from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.errors import DhaaError, DhaaWarning
from dhaa_jax.model.model import MAX_BEAM, Model, Rung, SearchDefaults

# Chosen on validation data; see docs/dial.md.
DEFAULT_MARGIN = 1.5
MAX_LENGTH_PENALTY = 10


class Request(NamedTuple):
    """How to translate. `heads`, if given, takes the place of `budget`.

    Scores, complexities and confidence are only sure to be computed if it is `detailed`. If it is
    `plain`, the model gets the text as it is.
    """

    search: SearchOptions
    budget: float
    heads: int | None = None
    n_best: int = 1
    detailed: bool = False
    plain: bool = True


def _untrained_heads_warning(model: Model, budget: float | None, heads: int | None) -> str | None:
    spec, allocation = model.spec, model.allocation
    if allocation.elastic:
        if spec.kept or heads in (None, *spec.tiers):
            return None
        trained = ", ".join(map(str, spec.tiers))
        return f"this model was trained with {trained} heads, and may do badly with {heads}"
    if allocation.budget == 1:
        if budget in (None, 1) and heads in (None, spec.heads):
            return None
        return (
            "this model was trained with all its heads, and translates badly with fewer until "
            "`dhaa dial --out` has ranked them"
        )
    if heads is None and budget in (None, allocation.budget):
        return None
    return (
        f"this model was trained at budget {allocation.budget:g}; sentences that now get another "
        "number of heads, even a higher one, may be translated worse"
    )


def _search(
    default: SearchDefaults,
    beam: int | None,
    margin: float | None,
    length_penalty: float | None,
    n_best: int,
    scored: bool,
) -> SearchOptions:
    beam = max(default.beam, n_best) if beam is None else beam
    if not isinstance(beam, Integral) or beam not in range(1, MAX_BEAM + 1):
        raise DhaaError(f"beam must be a whole number from 1 to {MAX_BEAM}")
    if beam < n_best:
        raise DhaaError(f"the {n_best} best need a beam of at least {n_best}, or none given")
    margin = DEFAULT_MARGIN if margin is None else margin
    if not (isinstance(margin, Real) and margin >= 0):
        raise DhaaError("margin must be 0 or more, or inf to prune nothing")
    if length_penalty is None:
        length_penalty = default.length_penalty
    elif not (isinstance(length_penalty, Real) and 0 <= length_penalty <= MAX_LENGTH_PENALTY):
        raise DhaaError(f"the length penalty must be from 0 to {MAX_LENGTH_PENALTY}")
    return SearchOptions(
        beam=int(beam),
        length_penalty=float(length_penalty),
        # Twice as many are searched for, since some may spell the same text.
        keep=1 if n_best == 1 else 2 * n_best,
        scored=scored or int(beam) > 1,
        # Greedy search has nothing to prune, and a list of several would be left short.
        margin=float(margin) if beam > 1 and n_best == 1 else math.inf,
    )


def rung_for(model: Model, speed: float) -> Rung:
    """The best that is fast enough."""
    if not (isinstance(speed, Real) and speed > 0):
        raise DhaaError("speed must be above 0: how many times as fast as the default to be")
    if not model.ladder:
        raise DhaaError(
            "this model has no ladder of speeds; measure one with `dhaa dial`, or give a beam"
        )
    if fast_enough := [rung for rung in model.ladder if rung.speed >= speed]:
        return max(fast_enough, key=lambda rung: rung.bleu)
    raise DhaaError(f"speed must be at most {max(r.speed for r in model.ladder):g} for this model")


def make_request(
    model: Model,
    beam: int | None = None,
    budget: float | None = None,
    heads: int | None = None,
    margin: float | None = None,
    length_penalty: float | None = None,
    speed: float | None = None,
    plain: bool | None = None,
    *,
    n_best: int = 1,
    detailed: bool = False,
) -> Request:
    """Fill in the model's defaults, refuse what it cannot do, and warn of what it does badly."""
    if n_best not in range(1, MAX_BEAM + 1):
        raise DhaaError(f"n-best must be from 1 to {MAX_BEAM}")
    spec, n_best = model.spec, int(n_best)
    if speed is not None:
        if any(option is not None for option in (beam, budget, heads, margin)):
            raise DhaaError("a speed sets the beam, margin and budget itself; give it or them")
        rung = rung_for(model, speed)
        if n_best > 1:
            slower = "a list of several needs a wider search, so it is slower than the speed asked"
            warnings.warn(slower, DhaaWarning, stacklevel=3)
        beam, budget = max(rung.beam, n_best), rung.budget
        margin = math.inf if rung.margin is None else rung.margin
    search = _search(model.search, beam, margin, length_penalty, n_best, detailed)
    if budget is not None and heads is not None:
        raise DhaaError("give a budget or a number of heads, not both")
    if isinstance(budget, str | bytes | list | tuple | dict):
        raise TypeError(f"budget must be a number, not a {type(budget).__name__}")
    if budget is not None and not spec.lowest_budget <= budget <= 1:
        raise DhaaError(f"budget must be from {spec.lowest_budget:g} to 1 for this model")
    if heads is not None and heads not in range(1, spec.heads + 1):
        raise DhaaError(f"heads must be from 1 to {spec.heads} for this model")
    if message := _untrained_heads_warning(model, budget, heads):
        warnings.warn(message, DhaaWarning, stacklevel=3)
    heads = None if heads is None else int(heads)
    plain = model.search.plain if plain is None else bool(plain)
    return Request(search, budget or model.allocation.budget, heads, n_best, detailed, plain)
