"""A folder of checkpoints, each named after its step and written atomically."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dhaa_jax.errors import DhaaError


def _discard(path: Path) -> None:
    """Delete a checkpoint, renaming it first so that a half-deleted one never looks complete."""
    shutil.rmtree(path.rename(path.with_name(f"{path.name}.discarded")))


def saved_steps(checkpoint_dir: Path) -> list[Path]:
    """The complete checkpoints, oldest first."""
    found = [path for path in checkpoint_dir.glob("*") if path.name.isdecimal()]
    return sorted(found, key=lambda path: int(path.name))


@contextmanager
def new_step(checkpoint_dir: Path, step: int, max_to_keep: int) -> Iterator[Path]:
    """Yield a staging folder, publish it as `step`, and only then delete older checkpoints."""
    final, staging = checkpoint_dir / str(step), checkpoint_dir.resolve() / "incomplete"
    try:
        for leftover in {*checkpoint_dir.glob("*.discarded"), *checkpoint_dir.glob("incomplete")}:
            shutil.rmtree(leftover)
        staging.mkdir(parents=True)
        yield staging
        if final.exists():
            _discard(final)
        staging.rename(final)
    except (OSError, ValueError) as error:  # TensorStore raises the latter
        cause = getattr(error, "strerror", None) or f"{error!s:.300}"
        raise DhaaError(
            f"{checkpoint_dir}: could not save step {step}: {cause}. Earlier checkpoints "
            "are whole; free some space and run the same command again"
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    saved = saved_steps(checkpoint_dir)
    retained = saved[: saved.index(final) + 1][-max_to_keep:]
    for path in saved:
        if path not in retained:
            _discard(path)
