"""The config and starting state of a run that begins from another model, which it only reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import ROUTED_POLICIES, Model, SpeedPreset
from dhaa_jax.model.settings.loading import read_settings
from dhaa_jax.model.settings.migration import DEFAULTS
from dhaa_jax.model.settings.model_settings import ARCHITECTURE, config_of
from dhaa_jax.model.settings.schema import Config, dotted, flatten, override, validate
from dhaa_jax.storage import checkpoint
from dhaa_jax.storage.checkpoint_dir import saved_steps
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.storage.run_folder import RunFolder

_FIXED = *(f"model.{key}" for key in ARCHITECTURE), "data.vocab_size", "model.inherited"
_INHERITED_SECTIONS = "model.", "allocation.", "search."
_INHERITED = (
    *("data.vocab_size", "data.max_length", "train.embedding_rate"),
    *("train.elastic", "train.distillation", "train.full_share"),
)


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


def fine_tuning_config(
    model: str, name: str, overrides: Mapping[str, Any], run: RunFolder | None = None
) -> Config:
    """Layer a preset or YAML file and overrides over `model`'s shape, allocation and search.

    A `run` that has started keeps what it inherited then, even if the model has changed since.
    """
    resumed = run if run and run.started else None
    parent = flatten(resumed.config if resumed else config_of(open_model(model)))
    inherited = (key for key in parent if key in _INHERITED or key.startswith(_INHERITED_SECTIONS))
    pinned = resumed.pinned_presets() if resumed else {}
    settings = pinned.get(DEFAULTS, {}) | {key: parent[key] for key in inherited}
    settings |= dotted(override(read_settings(name, pinned), overrides))
    settings["init"] = str(Path(model))
    _require_same_shape(model, parent, settings)
    return validate(Config, override({}, settings), f"config {name}")


def continued_config(source: str, overrides: Mapping[str, Any], run: RunFolder) -> Config:
    """The config of the run at `source`, with the next seed and with dotted overrides."""
    if run.started:
        parent, seed = flatten(run.config), run.config.seed
    else:
        parent = flatten(_latest(source)[0].config)
        seed = parent["seed"] + 1
    new = {"seed": seed, "init": str(Path(source)), "train.keep_optimiser": True}
    if not run.started:
        new |= {"warm_start": None, "data.vocabulary": None, "train.elastic_from": 0.0}
    settings = parent | new | dict(overrides)
    _require_same_shape(source, parent, settings)
    return validate(Config, override({}, settings), f"the config of {source}")


def _latest(source: str) -> tuple[RunFolder, Path]:
    run = RunFolder(source)
    if not (saved := saved_steps(run.latest)):
        raise DhaaError(f"{source} is no run with a saved optimiser; start from it with --init")
    return run, saved[-1]


def optimiser_arrays(config: Config) -> dict[str, Any]:
    """The arrays of the latest checkpoint of the run that `config.init` names."""
    return checkpoint.load(_latest(str(config.init))[1])[0]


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
