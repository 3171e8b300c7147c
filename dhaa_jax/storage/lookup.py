"""Resolving a MODEL argument: a model's folder, a run's folder, or an installed model's name."""

import os
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from platformdirs import user_data_path

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.storage.checkpoint_dir import saved_steps
from dhaa_jax.storage.model_folder import MANIFEST, is_model, load_model
from dhaa_jax.text.languages import Langs, general_code

BUNDLED = Path(__file__).parent.parent / "bundled"
PIVOT = "en"
# A language's code, with any script and region. After a hyphen a region must be in capitals, as in
# pt-BR-en, since it could otherwise be the other language.
_CODE = r"[a-z]{2,3}(?:[-_][a-z]{4})?(?:_[a-z]{2}|(?<=(?-i:[a-z]))-(?-i:[A-Z]{2})|[-_]\d{3})?"
_PAIR = re.compile(f"({_CODE})-({_CODE})", re.IGNORECASE | re.ASCII)


def is_run(folder: Path) -> bool:
    """Whether a folder holds a run. A model exported in format 2 has a run's layout too."""
    return (folder / "run.json").is_file()


def user_folder() -> Path:
    """The folder of the user's models: DHAA_MODELS, or else one in the user's data folder."""
    named = os.environ.get("DHAA_MODELS")
    return Path(named).expanduser() if named else user_data_path("dhaa-jax") / "models"


def installed_models() -> dict[str, Path]:
    """Each installed model's folder, by name. One of the user's hides a bundled one."""
    files = (file for root in (BUNDLED, user_folder()) for file in root.glob(f"[!.]*/{MANIFEST}"))
    return dict(sorted({file.parent.name: file.parent for file in files}.items()))


def parse_pair(name: str | os.PathLike[str]) -> Langs | None:
    """The two codes in a name such as de-en or en-zh-Hant, spelled as in a model's name."""
    found = _PAIR.fullmatch(os.fspath(name))
    if not found:
        return None
    source, target = (code.lower().replace("-", "_") for code in found.groups())
    return source, target


def spellings(pair: Langs) -> Iterator[Langs]:
    """The pairs whose models serve this one, best first: itself, and then more general ones."""
    yield pair  # first, since the others need language tables that are slow to load
    sides = (dict.fromkeys([code, general_code(code)]) for code in pair)
    yield from ((source, target) for source, target in product(*sides) if (source, target) != pair)


def installed_name(pair: Langs) -> str:
    """The name of the installed model that serves a pair, or the pair's own if there is none."""
    installed = installed_models()
    return next((n for n in map("-".join, spellings(pair)) if n in installed), "-".join(pair))


def pivot_names(source: str, target: str) -> list[str]:
    """The names of the two models that lead through English; none if the pair has English."""
    if PIVOT in (general_code(source), general_code(target)):
        return []
    return [installed_name((source, PIVOT)), installed_name((PIVOT, target))]


def model_folder(name: str | os.PathLike[str]) -> Path | None:
    """The folder `name` if it holds a model or run, or else the installed model so named."""
    folder = Path(name).expanduser()
    if is_run(folder) or is_model(folder):
        return folder
    installed, pair = installed_models(), parse_pair(name)
    return installed.get(os.fspath(name)) or installed.get(installed_name(pair) if pair else "")


def find_model(name: str | os.PathLike[str]) -> Path:
    """The result of `model_folder`, or an error that says how to get such a model."""
    if found := model_folder(name):
        return found
    folder, installed, pair = Path(name).expanduser(), installed_models(), parse_pair(name)
    if pair and pair[0] != pair[1]:
        legs = pivot_names(*pair)
        if legs and all(leg in installed for leg in legs):
            raise DhaaError(
                f"{name} goes through English, and this needs one model: {' or '.join(legs)}"
            )
        if not folder.exists():
            raise DhaaError(f"{name} is not installed; get it with: dhaa pull {'-'.join(pair)}")
    cause = "there is no such folder"
    if folder.exists():
        cause = f"it has no run.json or {MANIFEST}" if folder.is_dir() else "it is a file"
    raise DhaaError(
        f"{folder} is not a model: {cause}; give the --out folder of a training run or an "
        f"export, or an installed model ({', '.join(installed)})"
    )


def manifest_folder(folder: Path) -> Path | None:
    """The folder of model.json for a model or a run's best model; None in formats 1 and 2."""
    saved = saved_steps(folder / "checkpoints" / "best") if is_run(folder) else [folder]
    return saved[-1] if saved and is_model(saved[-1]) else None


def open_model(name: str | os.PathLike[str]) -> Model:
    """Load the model that `name` resolves to, in any stored format. A run gives its best model."""
    folder = find_model(name)
    if not is_run(folder):
        return load_model(folder)
    from dhaa_jax.storage.run_folder import RunFolder  # which is slow to import

    return RunFolder(folder).load_model()
