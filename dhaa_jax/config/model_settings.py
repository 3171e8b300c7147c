"""Which of a run's settings become which part of its model, and the way back."""

import json
from typing import Any

import msgspec

from dhaa_jax.config.schema import Config, flatten, override, validate
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import (
    Allocation,
    Calibration,
    Languages,
    Model,
    Origin,
    Provenance,
    SearchDefaults,
    TextLimits,
)
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.model.weights import Weights
from dhaa_jax.text.vocabulary import Vocabulary

SIZES = "width", "ff_width", "heads", "head_width", "encoder_layers", "decoder_layers"
# Paths are private, and the spec holds what was inherited.
_UNRECORDED = "model.inherited", "init", "data.source", "data.valid", "data.test", "data.vocabulary"


def inherited_of(spec: ModelSpec, origin: Origin | None) -> str | None:
    """`model.inherited`: JSON of what importing or ranking gave a model, which no setting can."""
    fields = msgspec.to_builtins(spec)
    own = {*SIZES, "vocab_size", "tiers", "scope", "dtype"}
    rest = {key: value for key, value in fields.items() if key not in own}
    if not (origin or spec.block_widths):
        return None
    return json.dumps(rest | {"origin": msgspec.to_builtins(origin)}, separators=(",", ":"))


def _inherited(config: Config) -> dict[str, Any]:
    try:
        return dict(json.loads(config.model.inherited or "{}"))
    except (ValueError, TypeError):
        raise DhaaError("model.inherited is written by --init, and is not to be edited") from None


def spec_of(config: Config, vocabulary: Vocabulary | int) -> ModelSpec:
    """The architecture that a config describes, for a vocabulary or for one of that size."""
    fields = config.model.model_dump(include={*SIZES, "dtype"})
    fields |= {"tiers": config.tiers, "scope": config.allocation.scope, "vocab_size": vocabulary}
    if not isinstance(vocabulary, int):
        ids = dict(zip(("pad", "unk", "bos", "eos"), vocabulary.special_ids, strict=True))
        fields |= {"vocab_size": len(vocabulary), "special_ids": ids}
    inherited = {key: value for key, value in _inherited(config).items() if key != "origin"}
    try:
        return msgspec.convert(fields | inherited, ModelSpec)
    except msgspec.ValidationError as error:
        raise DhaaError(f"the settings under `model` do not make a model: {error}") from None


def allocation_of(config: Config) -> Allocation:
    """How a config's model gives out heads."""
    return Allocation(
        policy=config.allocation.policy,
        budget=config.budget,
        elastic=config.train.elastic,
        seed=config.seed,
        fast_path=config.allocation.fast_path,
    )


def as_static(config: Config) -> Config:
    """What an elastic run's model is until its first elastic step."""
    static = {"train.elastic": False, "allocation.policy": "static"}
    return validate(Config, override(config.model_dump(), static), "config")


def model_of(
    config: Config,
    vocabulary: Vocabulary,
    weights: Weights,
    calibration: Calibration,
    length_ratio: float,
    languages: Languages,
    step: int,
) -> Model:
    """The model that a run with this config has reached."""
    settings = {key: value for key, value in flatten(config).items() if key not in _UNRECORDED}
    return Model(
        spec_of(config, vocabulary),
        allocation_of(config),
        TextLimits(config.data.max_length, length_ratio),
        languages,
        SearchDefaults(**config.search.model_dump()),
        Provenance(
            step, settings, origin=msgspec.convert(_inherited(config).get("origin"), Origin | None)
        ),
        vocabulary,
        weights,
        calibration,
    )


def config_of(model: Model) -> Config:
    """The settings that a model was trained with, less their paths, and with today's search."""
    search = {"search": msgspec.structs.asdict(model.search)}
    settings = model.provenance.settings | search | {"train.keep_optimiser": False}
    settings["model.inherited"] = inherited_of(model.spec, model.provenance.origin)
    return validate(Config, override({}, settings), "model.json")
