"""Which of a run's settings become which part of its model, and the way back."""

import msgspec

from dhaa_jax.config.schema import Config, flatten, override, validate
from dhaa_jax.model.model import (
    Allocation,
    Calibration,
    Languages,
    Model,
    Provenance,
    SearchDefaults,
    TextLimits,
)
from dhaa_jax.model.spec import ModelSpec, SpecialIds
from dhaa_jax.model.weights import Weights
from dhaa_jax.text.vocabulary import Vocabulary

SIZES = "width", "ff_width", "heads", "head_width", "encoder_layers", "decoder_layers"
_PATHS = "init", "data.source", "data.valid", "data.test", "data.vocabulary"


def spec_of(config: Config, vocabulary: Vocabulary | int) -> ModelSpec:
    """The architecture that a config describes, for a vocabulary or for one of that size."""
    size, ids = (
        (vocabulary, ())
        if isinstance(vocabulary, int)
        else (len(vocabulary), vocabulary.special_ids)
    )
    return ModelSpec(
        vocab_size=size,
        special_ids=SpecialIds(*ids),
        **config.model.model_dump(include={*SIZES, "dtype"}),
        tiers=config.tiers,
        scope=config.allocation.scope,
    )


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
    settings = {key: value for key, value in flatten(config).items() if key not in _PATHS}
    return Model(
        spec_of(config, vocabulary),
        allocation_of(config),
        TextLimits(config.data.max_length, length_ratio),
        languages,
        SearchDefaults(**config.search.model_dump()),
        Provenance(step, settings),
        vocabulary,
        weights,
        calibration,
    )


def config_of(model: Model) -> Config:
    """The settings that a model was trained with, less their paths, and with today's search."""
    search = {"search": msgspec.structs.asdict(model.search)}
    settings = model.provenance.settings | search | {"train.keep_optimiser": False}
    return validate(Config, override({}, settings), "model.json")
