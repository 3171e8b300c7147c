"""The options of a translation, as a caller gives them and as a model resolves them."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple, TypedDict, Unpack

from dhaa_jax.engines.protocol import SearchOptions
from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.model.model import MAX_BEAM, Model, SearchDefaults, SpeedPreset
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.translation.protect.glossary import Terms

# With this margin, and hypotheses merged by their last two tokens, the search finds translations
# that the model scores as highly as those of exact beam search, from 35% fewer hypotheses.
DEFAULT_MARGIN, RECOMBINED_TOKENS = 2.0, 2
MAX_LENGTH_PENALTY = 10


class TranslationOptions(TypedDict, total=False):
    """The keyword arguments of every way to translate. None, like a missing key, is the default.

    Attributes:
        beam: the beam's size, 1 for greedy search; by default the model's.
        budget: the share of heads to use; by default the model's.
        heads: one head count for every sentence, in place of a budget. `translate`, `n_best` and
            `records` also take a list with a count for each text, where None leaves a text to the
            model's own budget.
        margin: how far in log-probability a hypothesis may fall behind the best and stay in the
            beam; `math.inf` prunes and merges nothing.
        length_penalty: the power of its length that divides a hypothesis's log-probability; by
            default the model's.
        speed: in place of the first four, the model's best speed preset that is at least this
            many times as fast as its default settings.
        plain: give the model the text as it is, with no care for numbers, placeholders, layout or
            case; by default false, unless the model was trained to be used so.
        glossary: source terms and their target terms, as a mapping or as a corpus file.
    """

    beam: int | None
    budget: float | None
    heads: int | Sequence[int | None] | None
    margin: float | None
    length_penalty: float | None
    speed: float | None
    plain: bool | None
    glossary: Terms | None


class Request(NamedTuple):
    """Options that have been checked against a model, with its defaults filled in.

    `heads`, if given, takes the place of `budget`. `make_request` explains `detailed`, `complexity`
    and `align`.
    """

    search: SearchOptions
    budget: float
    heads: int | None = None
    n_best: int = 1
    detailed: bool = False
    plain: bool = True
    glossary: Terms | None = None
    complexity: bool = False
    align: bool = False


def _untrained_heads_warning(model: Model, budget: float | None, heads: int | None) -> str | None:
    spec, allocation = model.spec, model.allocation
    if allocation.elastic:
        if heads in (None, *spec.tiers):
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


def _search_options(
    default: SearchDefaults, options: TranslationOptions, n_best: int, scored: bool
) -> SearchOptions:
    beam, margin = options.get("beam"), options.get("margin")
    beam = max(default.beam, n_best) if beam is None else beam
    if not isinstance(beam, Integral) or beam not in range(1, MAX_BEAM + 1):
        raise DhaaError(f"beam must be a whole number from 1 to {MAX_BEAM}")
    if beam < n_best:
        raise DhaaError(f"the {n_best} best need a beam of at least {n_best}, or none given")
    margin = DEFAULT_MARGIN if margin is None else margin
    if not (isinstance(margin, Real) and margin >= 0):
        raise DhaaError("margin must be 0 or more, or inf to prune nothing")
    if (penalty := options.get("length_penalty")) is None:
        penalty = default.length_penalty
    elif not (isinstance(penalty, Real) and 0 <= penalty <= MAX_LENGTH_PENALTY):
        raise DhaaError(f"the length penalty must be from 0 to {MAX_LENGTH_PENALTY}")
    # Greedy search has nothing to prune, and pruning would leave an n-best list short.
    prunes = beam > 1 and n_best == 1 and margin < math.inf
    return SearchOptions(
        beam=int(beam),
        length_penalty=float(penalty),
        # Twice as many are searched for, since some may spell the same text.
        num_hypotheses=1 if n_best == 1 else 2 * n_best,
        scored=scored or int(beam) > 1,
        coverage=scored,
        margin=float(margin) if prunes else math.inf,
        recombine=RECOMBINED_TOKENS if prunes else 0,
    )


def preset_for(model: Model, speed: float) -> SpeedPreset:
    """The preset with the highest BLEU among those that are fast enough, or else the fastest."""
    if not (isinstance(speed, Real) and speed > 0):
        raise DhaaError("speed must be above 0: how many times as fast as the default to be")
    if not (presets := model.speed_presets):
        raise DhaaError(
            "this model has no speed presets; measure them with `dhaa dial`, or give a beam"
        )
    return max(presets, key=lambda preset: (min(preset.speed, speed), preset.bleu))


def _with_preset(model: Model, options: TranslationOptions, n_best: int) -> TranslationOptions:
    """The options with the beam, margin and budget that their `speed`, if any, stands for."""
    if (speed := options.get("speed")) is None:
        return options
    if any(options.get(name) is not None for name in ("beam", "budget", "heads", "margin")):
        raise DhaaError("a speed sets the beam, margin and budget itself; give it or them")
    preset = preset_for(model, speed)
    if preset.speed < speed:
        warn(f"this model's fastest preset is used, which has a speed of {preset.speed:g}")
    if n_best > 1:
        warn("a list of several needs a wider search, so it is slower than the speed asked")
    margin = math.inf if preset.margin is None else preset.margin
    return options | {"beam": max(preset.beam, n_best), "budget": preset.budget, "margin": margin}


def _checked_heads(spec: ModelSpec, budget: float | None, heads: Any) -> int | None:
    """Refuse a budget or a head count that the model cannot serve, and return the count."""
    if budget is not None and heads is not None:
        raise DhaaError("give a budget or a number of heads, not both")
    if isinstance(budget, str | bytes | list | tuple | dict):
        raise TypeError(f"budget must be a number, not a {type(budget).__name__}")
    if is_count_for_each_text(heads):
        raise DhaaError("heads must be one number here; a list goes with a list of texts")
    if spec.router and (budget not in (None, 1) or heads not in (None, spec.heads)):
        raise DhaaError(
            "each token of a routed model chooses its own heads, at the budget that it was "
            "trained for; leave out the budget and the heads"
        )
    if budget is not None and not spec.lowest_budget <= budget <= 1:
        raise DhaaError(f"budget must be from {spec.lowest_budget:g} to 1 for this model")
    if heads is not None and heads not in range(1, spec.heads + 1):
        raise DhaaError(f"heads must be from 1 to {spec.heads} for this model")
    return None if heads is None else int(heads)


def is_count_for_each_text(heads: object) -> bool:
    """Whether the option `heads` is a list or an array, rather than one count or none."""
    is_list = isinstance(heads, Sequence) and not isinstance(heads, str | bytes)
    return is_list or bool(getattr(heads, "ndim", 0))


def refuse_unknown_options(names: Iterable[str]) -> None:
    """Raise `TypeError` for a keyword that is not one of `TranslationOptions`."""
    if unknown := set(names).difference(TranslationOptions.__annotations__):
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")


def make_request(
    model: Model,
    *,
    n_best: int = 1,
    detailed: bool = False,
    complexity: bool = True,
    align: bool = False,
    **options: Unpack[TranslationOptions],
) -> Request:
    """Fill in the model's defaults, refuse what it cannot do, and warn of what it does badly.

    Only a `detailed` request is sure to get scores, confidence and all flags. A detailed request
    also gets each sentence's `complexity` unless that is false, and word alignments with `align`.
    """
    refuse_unknown_options(options)
    if n_best not in range(1, MAX_BEAM + 1):
        raise DhaaError(f"n-best must be from 1 to {MAX_BEAM}")
    spec, n_best = model.spec, int(n_best)
    resolved = _with_preset(model, options, n_best)
    search = _search_options(model.search, resolved, n_best, detailed)
    search = search._replace(attention=align)
    if (speed := options.get("speed")) is not None and search.recombine:
        search = search._replace(recombine=preset_for(model, speed).recombine)
    budget = resolved.get("budget")
    heads = _checked_heads(spec, budget, resolved.get("heads"))
    if message := _untrained_heads_warning(model, budget, heads):
        warn(message)
    plain = model.search.plain if options.get("plain") is None else bool(options["plain"])
    if plain and options.get("glossary") is not None:
        raise DhaaError("a glossary cannot be applied to plain text; turn plain off")
    return Request(
        search=search,
        budget=budget or model.allocation.budget,
        heads=heads,
        n_best=n_best,
        detailed=detailed,
        plain=plain,
        glossary=options.get("glossary"),
        complexity=detailed and complexity,
        align=align,
    )
