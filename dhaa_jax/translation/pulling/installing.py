"""Putting models into the user's folder and taking them out, each whole or not at all."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO

import msgspec
import portalocker

from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.model.model import Origin
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.storage.convert.families import target_token
from dhaa_jax.storage.convert.hub import Repository
from dhaa_jax.storage.convert.importing import import_model
from dhaa_jax.storage.lookup import (
    BUNDLED,
    installed_models,
    installed_name,
    parse_pair,
    user_folder,
)
from dhaa_jax.storage.model_folder import load_model, save_model
from dhaa_jax.storage.tensor_file import Precision
from dhaa_jax.text.files.writing import atomic_write
from dhaa_jax.text.languages import language_tag
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.pulling.choosing import naming_other_sources, other_sources
from dhaa_jax.translation.pulling.download import SourceError, download
from dhaa_jax.translation.pulling.probes import check_translates
from dhaa_jax.translation.pulling.sources import Offer

RECEIPT = "pulled.json"
_SCRATCH = ".pulling-"


class Receipt(msgspec.Struct):
    """Where a model was pulled from. Only a folder with a receipt is ever replaced or removed."""

    source: str
    origin: Origin
    score: str | None
    released: bool = True
    precision: Precision = "float32"


def read_receipt(folder: Path) -> Receipt | None:
    """The receipt of a model's folder, if the model was pulled."""
    try:
        return msgspec.json.decode((folder / RECEIPT).read_bytes(), type=Receipt)
    except (OSError, ValueError, msgspec.MsgspecError):
        return None


def _wait_for_lock(file: IO[bytes], report: Callable[[str], None]) -> None:
    """Lock a file by trying again and again, since Windows gives up a blocking lock after 10 s."""
    for attempt in count():
        with suppress(portalocker.AlreadyLocked):
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
            return
        if not attempt:
            report("Waiting for another pull to end.")
        time.sleep(0.1)


@contextmanager
def _scratch_under_lock(report: Callable[[str], None]) -> Iterator[Path]:
    """Wait for any other process that changes the user's folder, and yield a temporary folder."""
    (folder := user_folder()).mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("ab") as lock:
        try:
            _wait_for_lock(lock, report)
        except portalocker.LockException:
            warn(f"{folder} cannot be locked; start no second pull")
        else:
            for left_by_a_kill in folder.glob(f"{_SCRATCH}*"):
                shutil.rmtree(left_by_a_kill, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=_SCRATCH) as scratch:
            yield Path(scratch)


def _is_installed(offer: Offer, precision: Precision | None) -> bool:
    """Whether this very model is installed, and whole. A folder that was not pulled is refused."""
    folder = user_folder() / offer.name
    if not (receipt := read_receipt(folder)):
        if folder.is_symlink() or folder.is_file() or any(folder.glob("*")):
            raise DhaaError(f"{folder} was not pulled, so it is left alone; move it away first")
        return False
    if receipt.origin != offer.origin or precision not in (None, receipt.precision):
        return False
    try:
        return bool(load_model(folder))
    except DhaaError:
        return False


def _download_files(offer: Offer, folder: Path, progress: Progress) -> None:
    before = 0

    def show(arrived: int) -> None:
        progress(f"downloading {offer.name}", min(before + arrived, offer.size), offer.size or None)

    for file in offer.files:
        try:
            download(file, folder, show)
        except SourceError as error:
            raise naming_other_sources(error, offer.source, offer.pair) from None
        before += file.size or 0


def _prepare(offer: Offer, staging: Path, precision: Precision, progress: Progress) -> None:
    """Download and import a model into the new folder `staging`, and try it as it is stored."""
    source, target = (language_tag(code) or code for code in offer.pair)
    staging.mkdir()
    with tempfile.TemporaryDirectory(dir=staging.parent) as files:
        _download_files(offer, Path(files), progress)
        progress(f"checking {offer.name}", 0, None)
        try:
            repository = Repository(files)
            prefix = offer.prefix or target_token(repository, target)
            model = import_model(repository, prefix, (source, target))
            provenance = msgspec.structs.replace(model.provenance, origin=offer.origin)
            save_model(model.changed(provenance=provenance), staging, precision)
            del model  # which frees its memory for the stored copy
            check_translates(Pipeline.load(staging), (source, target))
        except DhaaError as error:
            cause = str(error).replace(files, offer.origin.source)
            raise DhaaError(f"{offer.name} from {offer.source} was not kept: {cause}") from None
    receipt = Receipt(offer.source, offer.origin, offer.score, offer.released, precision)
    atomic_write(staging / RECEIPT, msgspec.json.encode(receipt))


def _move_into_place(staging: Path) -> None:
    folder, earlier = user_folder() / staging.name, staging.with_suffix(".earlier")
    try:
        if folder.exists():
            folder.rename(earlier)
        staging.rename(folder)
    finally:
        if earlier.exists() and not folder.exists():
            earlier.rename(folder)


def install(
    offers: list[Offer],
    report: Callable[[str], None],
    progress: Progress = silent,
    precision: Precision | None = None,
) -> list[Offer]:
    """Install all the offers or none, and return those that were not installed already.

    Without a `precision`, a new model is stored in int8, and an installed one may have any.
    """
    for offer in offers:
        if not offer.released:
            advice = other_sources(offer.source, offer.pair)
            warn(f"{offer.source} has not released {offer.name}, so expect more mistakes{advice}")
    with _scratch_under_lock(report) as scratch:
        needed = [offer for offer in offers if not _is_installed(offer, precision)]
        for offer in needed:
            licence = offer.origin.licence or "not stated"
            report(
                f"Taking {offer.name} from {offer.source} ({offer.origin.source}): "
                f"{offer.size / 1e6:,.0f} MB, licence {licence}, "
                f"{f'published {offer.score}' if offer.score else 'no published score'}."
            )
            _prepare(offer, scratch / offer.name, precision or "int8", progress)
        for offer in needed:
            _move_into_place(scratch / offer.name)
    return needed


def remove(name: str, report: Callable[[str], None]) -> str:
    """Delete a model that was pulled, and return the name that it was installed under."""
    name = installed_name(pair) if (pair := parse_pair(name)) else name
    if not (pair and (user_folder() / name / RECEIPT).is_file()):
        if not (folder := installed_models().get(name)):
            raise DhaaError(f"{name} is not installed; `dhaa models` lists those that are")
        kind = "is bundled" if folder.parent == BUNDLED else "was not pulled"
        raise DhaaError(f"{name} {kind}, so {folder} is left alone")
    with _scratch_under_lock(report) as scratch:
        (user_folder() / name).rename(scratch / name)
    return name
