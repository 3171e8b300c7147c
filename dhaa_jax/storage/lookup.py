"""Resolving a MODEL argument: a model's folder, a run's folder, or a bundled model's name."""

import os
from pathlib import Path

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.storage.checkpoint_dir import saved_steps
from dhaa_jax.storage.model_folder import MANIFEST, is_model, load_model

BUNDLED = Path(__file__).parent.parent / "bundled"


def is_run(folder: Path) -> bool:
    """Whether a folder holds a run. A model exported in format 2 has a run's layout too."""
    return (folder / "run.json").is_file()


def find_model(name: str | os.PathLike[str]) -> Path:
    """The folder `name` if it holds a model or run, and otherwise the bundled model so named."""
    folder = Path(name).expanduser()
    if is_run(folder) or is_model(folder):
        return folder
    bundled = sorted(file.parent.name for file in BUNDLED.glob(f"*/{MANIFEST}"))
    if os.fspath(name) in bundled:
        return BUNDLED / name
    cause = "there is no such folder"
    if folder.exists():
        cause = f"it has no run.json or {MANIFEST}" if folder.is_dir() else "it is a file"
    raise DhaaError(
        f"{folder} is not a model: {cause}; give the --out folder of a training run or an "
        f"export, or a bundled model ({', '.join(bundled)})"
    )


def format_3_folder(folder: Path) -> Path | None:
    """The folder of model.json for a model or a run's best model; None in formats 1 and 2."""
    saved = saved_steps(folder / "checkpoints" / "best") if is_run(folder) else [folder]
    return saved[-1] if saved and is_model(saved[-1]) else None


def open_model(name: str | os.PathLike[str]) -> Model:
    """Load the model that `name` resolves to. A run gives its best model."""
    folder = find_model(name)
    if not is_run(folder):
        return load_model(folder)
    from dhaa_jax.storage.run_folder import RunFolder  # reading a config is slow to import

    return RunFolder(folder).load_model()
