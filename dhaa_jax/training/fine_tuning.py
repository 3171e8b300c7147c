"""The config and starting state of a run that begins from another model, which it only reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import ROUTED_POLICIES, Model, SpeedPreset
from dhaa_jax.model.settings.loading import read_settings
from dhaa_jax.model.settings.model_settings import ARCHITECTURE, config_of
from dhaa_jax.model.settings.schema import Config, dotted, flatten, override, validate
from dhaa_jax.storage import checkpoint
from dhaa_jax.storage.checkpoint_dir import saved_steps
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.storage.run_folder import RunFolder

_FIXED = *(f"model.{key}" for key in ARCHITECTURE), "data.vocab_size", "model.inherited"
# The sections and the single settings that `--init` takes from its model.
_INHERITED = (
    *("model", "allocation", "search", "data.vocab_size", "data.max_length"),
    *("train.embedding_rate", "train.elastic", "train.distillation", "train.full_share"),
)


def _is_inherited(key: str) -> bool:
    return key in _INHERITED or key.partition(".")[0] in _INHERITED


def _routers(settings: Mapping[str, Any]) -> tuple[str, str] | None:
    """The settings that decide which router weights a model has; None if it has none."""
    policy = settings["allocation.policy"]
    return (policy, settings["allocation.scope"]) if policy in ROUTED_POLICIES else None


def _require_same_shape(name: str, parent: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    if wrong := [key for key in _FIXED if settings[key] != parent[key]]:
        listed = " and ".join(
            f"{key} is {parent[key]!s:.20}, not {settings[key]!s:.20}" for key in wrong
        )
        raise DhaaError(
            f"a run keeps the shape and vocabulary of {name}, whose {listed}; leave "
            f"{'that' if len(wrong) == 1 else 'those'} out of --config and --set"
        )
    if _routers(settings) != _routers(parent):
        raise DhaaError(
            f"a run can neither add routers to {name} nor remove any; keep its allocation.policy "
            "and allocation.scope"
        )


def fine_tuning_config(model: str, name: str, overrides: Mapping[str, Any]) -> Config:
    """Layer a preset or YAML file and overrides over `model`'s shape, allocation and search."""
    parent = flatten(config_of(open_model(model)))
    settings = {key: value for key, value in parent.items() if _is_inherited(key)}
    settings |= dotted(override(read_settings(name), overrides))
    settings["init"] = str(Path(model))
    _require_same_shape(model, parent, settings)
    return validate(Config, override({}, settings), f"config {name}")


def continued_config(source: str, overrides: Mapping[str, Any]) -> Config:
    """The config of the run at `source`, with the next seed and with dotted overrides."""
    _latest_checkpoint(source)  # raises if `source` is no run
    parent = flatten(RunFolder(source).config)
    new = {"seed": parent["seed"] + 1, "init": str(Path(source)), "train.keep_optimiser": True}
    new |= {"warm_start": None, "data.vocabulary": None, "train.elastic_from": 0.0}
    settings = parent | new | dict(overrides)
    _require_same_shape(source, parent, settings)
    return validate(Config, override({}, settings), f"the config of {source}")


def _latest_checkpoint(source: str) -> Path:
    if not (saved := saved_steps(RunFolder(source).latest)):
        raise DhaaError(f"{source} is no run with a saved optimiser; start from it with --init")
    return saved[-1]


def optimiser_arrays(config: Config) -> dict[str, Any]:
    """The arrays of the latest checkpoint of the run that `config.init` names."""
    return checkpoint.load(_latest_checkpoint(str(config.init)))[0]


def starting_model(config: Config) -> Model:
    """The model that `config.init` names."""
    model = open_model(str(config.init))
    _require_same_shape(str(config.init), flatten(config_of(model)), flatten(config))
    return model


def inherited_speed_presets(start: Model, config: Config) -> tuple[SpeedPreset, ...]:
    """The speed presets of `start` that also suit the model that is trained from it.

    Both have the same shape, so the speeds carry over if their default beam and budget are equal.
    The presets keep the BLEU scores of `start`, which serve only to rank them.
    """
    if (config.search.beam, config.budget) != (start.search.beam, start.allocation.budget):
        return ()
    presets = start.speed_presets
    return tuple(p for p in presets if config.train.elastic or p.budget == config.budget)
