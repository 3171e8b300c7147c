"""Orbax checkpoints, each of arrays and a JSON record. No other module imports Orbax.

A checkpoint holds the state that resuming needs and, in formats 1 and 2, the best model too.
"""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
import orbax.checkpoint as ocp

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Calibration, Model, Origin, SpeedPreset
from dhaa_jax.model.network.params import to_params, to_weights
from dhaa_jax.model.settings.migration import migrate_checkpoint
from dhaa_jax.model.settings.model_settings import ARCHITECTURE, ModelExtras, model_of, spec_of
from dhaa_jax.model.settings.schema import Config, flatten
from dhaa_jax.runtime import require_unforked
from dhaa_jax.storage.checkpoint_dir import new_step, saved_steps
from dhaa_jax.text.files.writing import atomic_write
from dhaa_jax.text.languages import Langs
from dhaa_jax.text.mapped_vocabulary import open_vocabulary
from dhaa_jax.text.vocabulary import Vocabulary

# Beside the shape, these settings decide what the weights mean, so config.yaml must keep them.
_AS_TRAINED = "allocation.scope", "allocation.tiers", "allocation.normalise", "model.dtype"


def _checkpointer() -> ocp.Checkpointer:
    # Every host holds all the weights, so each reads or writes alone.
    host = jax.process_index()
    options = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def _checksum(arrays: dict[str, Any], record: dict[str, Any]) -> str:
    state = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for path, array in jax.tree.leaves_with_path(arrays):
        state.update("/".join(part.key for part in path).encode())
        state.update(np.asarray(array).tobytes())
    return state.hexdigest()


def save(checkpoint_dir: Path, step: int, arrays: dict[str, Any], record: dict[str, Any]) -> None:
    """Save a checkpoint, and delete all but the newest two."""
    with new_step(checkpoint_dir, step, max_to_keep=2) as staging:
        signed = {"record": record, "sha256": _checksum(arrays, record)}
        try:
            _checkpointer().save(staging / "arrays", ocp.args.PyTreeSave(arrays))
        except ValueError:
            # TensorStore's errors have no errno. A plain write of the same size gets the cause,
            # such as a full disk, from the system as an OSError.
            size = sum(np.asarray(array).nbytes for array in jax.tree.leaves(arrays))
            (staging / "probe").write_bytes(bytes(size))
            raise
        # Orbax writes the folder's absolute path there, which a shared run must not reveal.
        (staging / "arrays" / "commit_success.txt").write_bytes(b"")
        atomic_write(staging / "record.json", json.dumps(signed))


def load(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read a checkpoint's NumPy arrays and record, and verify its checksum."""
    require_unforked()
    try:
        signed = json.loads((path / "record.json").read_bytes())
        restore, folder = _checkpointer().restore, path.resolve() / "arrays"
        with ThreadPoolExecutor(1) as pool:  # in this thread, Orbax would replace the event loop
            arrays = pool.submit(restore, folder, ocp.args.PyTreeRestore()).result()
        if _checksum(arrays, signed["record"]) == signed["sha256"]:
            return arrays, migrate_checkpoint(signed["record"])
        cause = "its checksum does not match"
    except Exception as error:  # Orbax raises many kinds, bare Exception among them
        cause = f"it cannot be read ({type(error).__name__})"
    others = [other for other in saved_steps(path.parent) if other != path]
    remedy = f"remove it to go back to step {others[-1].name}" if others else "restore a copy"
    raise DhaaError(f"{path}: the checkpoint is damaged: {cause}; {remedy}")


def model_contents(model: Model, extras: ModelExtras) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays and the record from which `read_model` and `read_extras` restore their parts."""
    params = to_params(model.spec, model.weights)
    record = {
        "length_ratio": model.limits.length_ratio,
        "vocabulary": hashlib.sha256(model.vocabulary.proto).hexdigest(),
        "shape": {key: getattr(model.spec, key) for key in ARCHITECTURE},
        "elastic": model.allocation.elastic,
        "settings": {key: model.provenance.settings[key] for key in _AS_TRAINED},
        "warm_start": msgspec.to_builtins(extras.warm_start),
        "speed_presets": msgspec.to_builtins(extras.speed_presets),
    }
    filters = {"words": model.words, "lexicon": model.lexicon}
    filters = {name: bits for name, bits in filters.items() if bits is not None}
    return {"params": params, "calibration": model.calibration._asdict(), **filters}, record


def read_extras(arrays: dict[str, Any], record: dict[str, Any], langs: Langs | None) -> ModelExtras:
    """The parts of a checkpoint's model that no step changes."""
    return ModelExtras(
        langs,
        record["length_ratio"],
        msgspec.convert(record["warm_start"], Origin | None),
        msgspec.convert(record["speed_presets"], tuple[SpeedPreset, ...]),
        arrays.get("words"),
        arrays.get("lexicon"),
    )


def read_vocabulary(run: Path, config: Config, record: dict[str, Any]) -> Vocabulary:
    """Load a run's vocabulary, after checking it and the config against a checkpoint's record."""
    file = run / "vocab.model"
    proto = file.read_bytes() if file.is_file() else b""
    if hashlib.sha256(proto).hexdigest() != record["vocabulary"]:
        raise DhaaError(f"{file} is missing, damaged, or from another run")
    trained = {f"model.{key}": value for key, value in record["shape"].items()}
    for key, value in (trained | record["settings"]).items():
        if flatten(config)[key] != value:
            raise DhaaError(f"{run}/config.yaml: {key} must be {value}, as trained")
    return open_vocabulary(proto)


def read_model(run: Path, config: Config, langs: Langs | None, path: Path) -> Model:
    """The model in the checkpoint at `path`, which is one of the run's."""
    arrays, record = load(path)
    vocabulary = read_vocabulary(run, config, record)
    weights = to_weights(spec_of(config, vocabulary), arrays["params"])
    calibration, extras = Calibration(**arrays["calibration"]), read_extras(arrays, record, langs)
    step, before_elastic = int(path.name), config.train.elastic and not record["elastic"]
    return model_of(config, vocabulary, weights, calibration, extras, step, before_elastic)
