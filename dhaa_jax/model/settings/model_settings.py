"""Converting between a run's config and the records that describe its model."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from dhaa_jax.algorithm.budget import layer_widths, shared_head_count
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import (
    Allocation,
    Calibration,
    Languages,
    Model,
    Origin,
    Provenance,
    SpeedPreset,
    TextLimits,
)
from dhaa_jax.model.settings.migration import migrate_settings
from dhaa_jax.model.settings.schema import Config, as_dict, changed, flatten, override, validate
from dhaa_jax.model.spec import ModelSpec, RouterSpec
from dhaa_jax.model.weights import Weights
from dhaa_jax.text.languages import Langs, source_language
from dhaa_jax.text.vocabulary import Vocabulary

ARCHITECTURE = (
    "width",
    "ff_width",
    "heads",
    "head_width",
    "encoder_layers",
    "decoder_layers",
    "decoder",
)
PATHS = "init", "warm_start", "data.source", "data.valid", "data.test", "data.vocabulary"
# A model that is shared must not reveal paths, and its spec already holds `model.inherited`.
_UNRECORDED = *PATHS, "model.inherited"


class ModelExtras(NamedTuple):
    """The parts of a run's model that come from its corpus or its start, and that no step changes.

    `words` and `lexicon` are as in `Model`, and `warm_start` as in `Provenance`.
    """

    langs: Langs | None
    length_ratio: float
    warm_start: Origin | None = None
    speed_presets: tuple[SpeedPreset, ...] = ()
    words: np.ndarray | None = None
    lexicon: np.ndarray | None = None


def inherited_of(spec: ModelSpec, origin: Origin | None) -> dict[str, Any] | None:
    """The setting `model.inherited`: a model's origin, and the fields that no other setting gives.

    Only an imported or a pruned model has any.
    """
    if not (origin or spec.block_widths):
        return None
    settable = {*ARCHITECTURE, "vocab_size", "tiers", "scope", "dtype", "router"}
    fields = as_dict(spec).items()
    rest = {key: value for key, value in fields if key not in settable and value is not None}
    return rest | {"origin": msgspec.to_builtins(origin)}


def _with_budgets(spec: ModelSpec, config: Config) -> ModelSpec:
    """Add to a spec its router, or the widths that give each layer its own budget."""
    allocation, budgets = config.allocation, config.layer_budgets
    if not allocation.is_routed and len(set(budgets)) == 1:
        return spec
    if spec.block_widths:
        raise DhaaError("a pruned model takes neither a router nor allocation.layer_budgets")
    if allocation.is_routed:
        shared = shared_head_count(spec.heads, allocation.shared_heads, min(budgets))
        router = RouterSpec(shared, budgets, random=allocation.policy == "random_router")
        return msgspec.structs.replace(spec, router=router)
    by_layer = [layer_widths(budget, config.budget, spec.tiers) for budget in budgets]
    by_layer += [tuple(range(1, spec.heads + 1))] * spec.decoder_layers  # for the scope `encoder`
    rows = tuple(
        tuple(spec.block_width(block, heads) for heads in by_layer[spec.layer_index(block)])
        for block in spec.blocks
    )
    return msgspec.structs.replace(spec, block_widths=rows)


def spec_of(config: Config, vocabulary: Vocabulary | int) -> ModelSpec:
    """The architecture that a config describes, for a vocabulary or for one of that size."""
    fields = {key: getattr(config.model, key) for key in (*ARCHITECTURE, "dtype")}
    fields |= {"tiers": config.tiers, "scope": config.allocation.scope, "vocab_size": vocabulary}
    if not isinstance(vocabulary, int):
        ids = dict(zip(("pad", "unk", "bos", "eos"), vocabulary.special_ids, strict=True))
        fields |= {"vocab_size": len(vocabulary), "special_ids": ids}
    inherited = dict(config.model.inherited or {})
    try:
        msgspec.convert(inherited.pop("origin", None), Origin | None)
        return _with_budgets(msgspec.convert(fields | inherited, ModelSpec), config)
    except msgspec.ValidationError as error:
        raise DhaaError(f"the settings under `model` do not make a model: {error}") from None


def allocation_of(config: Config) -> Allocation:
    """The head allocation that a config describes."""
    allocation, elastic = config.allocation, config.train.elastic
    return Allocation(allocation.policy, config.budget, elastic, config.seed, allocation.fast_path)


def as_static(config: Config) -> Config:
    """The config that an elastic run follows before its first elastic step."""
    return changed(config, {"train.elastic": False, "allocation.policy": "static"})


def model_of(
    config: Config,
    vocabulary: Vocabulary,
    weights: Weights,
    calibration: Calibration,
    extras: ModelExtras,
    step: int,
    before_elastic: bool = False,
) -> Model:
    """The model that a run has reached. Before its first elastic step, the model is static."""
    if before_elastic:
        config, extras = as_static(config), extras._replace(speed_presets=())
    settings = {key: value for key, value in flatten(config).items() if key not in _UNRECORDED}
    origin = msgspec.convert((config.model.inherited or {}).get("origin"), Origin | None)
    return Model(
        spec=spec_of(config, vocabulary),
        allocation=allocation_of(config),
        limits=TextLimits(config.data.max_length, extras.length_ratio),
        languages=Languages(extras.langs, source_language(extras.langs)),
        search=config.search,
        provenance=Provenance(step, settings, origin=origin, warm_start=extras.warm_start),
        vocabulary=vocabulary,
        weights=weights,
        calibration=calibration,
        speed_presets=extras.speed_presets,
        words=extras.words,
        lexicon=extras.lexicon,
    )


def config_of(model: Model) -> Config:
    """The settings that a model was trained with, without paths, and with its current search."""
    search = {"search": msgspec.structs.asdict(model.search)}
    settings = model.provenance.settings | search | {"train.keep_optimiser": False}
    spec, budgets = model.spec, settings.get("allocation.layer_budgets")
    budgets_differ = isinstance(budgets, list) and len(set(map(str, budgets))) > 1
    if budgets_differ and model.allocation.budget < 1:
        # These widths come from the layers' budgets, and not from pruning, so none is inherited.
        spec = msgspec.structs.replace(spec, block_widths=())
    settings["model.inherited"] = inherited_of(spec, model.provenance.origin)
    return validate(Config, migrate_settings(override({}, settings)), "model.json")
