"""Starting a run from another model, which is only ever read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dhaa_jax.config.loading import read_settings
from dhaa_jax.config.migration import DEFAULTS
from dhaa_jax.config.model_settings import SIZES, config_of
from dhaa_jax.config.schema import Config, dotted, flatten, override, validate
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.storage import checkpoint
from dhaa_jax.storage.checkpoint_dir import saved_steps
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.storage.run_folder import RunFolder

_FIXED = *(f"model.{size}" for size in SIZES), "data.vocab_size", "model.inherited"
_INHERITED_SECTIONS = "model.", "allocation.", "search."
_INHERITED = "data.vocab_size", "data.max_length", "train.elastic", "train.distillation"


def _require_same_shape(name: str, theirs: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    if wrong := [key for key in _FIXED if settings[key] != theirs[key]]:
        listed = " and ".join(
            f"{key} is {theirs[key]!s:.20}, not {settings[key]!s:.20}" for key in wrong
        )
        raise DhaaError(
            f"a run keeps the shape and vocabulary of {name}, whose {listed}; leave "
            f"{'that' if len(wrong) == 1 else 'those'} out of --config and --set"
        )


def fine_tuning_config(
    model: str, name: str, overrides: Mapping[str, Any], run: RunFolder | None = None
) -> Config:
    """The model's shape, dial and search, under a preset or YAML file and dotted overrides.

    A `run` that has started keeps what it inherited then, whatever has become of the model.
    """
    resumed = run if run and run.started else None
    theirs = flatten(resumed.config if resumed else config_of(open_model(model)))
    kept = (key for key in theirs if key in _INHERITED or key.startswith(_INHERITED_SECTIONS))
    pinned = resumed.pinned_presets() if resumed else {}
    settings = pinned.get(DEFAULTS, {}) | {key: theirs[key] for key in kept}
    settings |= dotted(override(read_settings(name, pinned), overrides))
    settings["init"] = str(Path(model))
    _require_same_shape(model, theirs, settings)
    return validate(Config, override({}, settings), f"config {name}")


def continued_config(source: str, overrides: Mapping[str, Any], run: RunFolder) -> Config:
    """All the settings of the run at `source`, under dotted overrides. The seed is the next one."""
    if run.started:
        theirs, seed = flatten(run.config), run.config.seed
    else:
        theirs = flatten(_latest(source)[0].config)
        seed = theirs["seed"] + 1
    own = {"seed": seed, "init": str(Path(source)), "train.keep_optimiser": True}
    if not run.started:
        own |= {"data.vocabulary": None, "train.elastic_from": 0.0}
    settings = theirs | own | dict(overrides)
    _require_same_shape(source, theirs, settings)
    return validate(Config, override({}, settings), f"the config of {source}")


def _latest(source: str) -> tuple[RunFolder, Path]:
    run = RunFolder(source)
    if not (saved := saved_steps(run.latest)):
        raise DhaaError(f"{source} is no run with a saved optimiser; start from it with --init")
    return run, saved[-1]


def optimiser_arrays(config: Config) -> dict[str, Any]:
    """Those of the last checkpoint of the run that `config.init` names."""
    return checkpoint.load(_latest(str(config.init))[1])[0]


def starting_model(config: Config) -> Model:
    """The model that `config.init` names."""
    model = open_model(str(config.init))
    _require_same_shape(str(config.init), flatten(config_of(model)), flatten(config))
    return model
