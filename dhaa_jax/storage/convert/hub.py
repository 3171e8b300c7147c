"""Reading a Hugging Face model, from a folder or the Hub."""

import json
import re
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Origin
from dhaa_jax.storage.convert.pytorch_file import read_state_dict

_DTYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16, "F64": np.float64}
_LICENCE = re.compile(r"""\A---\s(?:(?!^---).)*?^license:[\s-]*["']?([\w.+-]+)""", re.M | re.S)


def first_line(error: BaseException) -> str:
    """The start of another library's error, short enough to quote in one of ours."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def card_licence(card: str) -> str | None:
    """The licence that a model card's front matter states."""
    found = _LICENCE.search(card)
    return found[1] if found else None


class HubError(DhaaError):
    """A file of a repository cannot be read. The message already names the repository."""


class Repository:
    """A model's files, downloaded on demand and all at the revision of the first.

    If the Hub cannot be reached, the model's files are those that the Hub's cache holds.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self._revision = name, revision
        self._has_files = False
        self._offline: str | None = None  # why the Hub could not be reached
        self._folder = Path(name).expanduser() if Path(name).expanduser().is_dir() else None
        if not (self._folder or re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)):
            raise HubError(f"{name} is neither a folder nor a name such as google-t5/t5-small")

    def _download(self, file: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            found = hf_hub_download(
                self.name, file, revision=self._revision, local_files_only=bool(self._offline)
            )
        except errors.LocalEntryNotFoundError as error:
            self._offline = self._offline or first_line(error.__cause__ or error)
            if self._has_files:
                return None
            raise self._missing(file) from None
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # its HTTP library's errors come through as they are
            reason = first_line(error)
            raise HubError(f"{self.name}: could not download {file}: {reason}") from None
        self._revision, self._has_files = Path(found).parent.name, True
        return Path(found)

    def _missing(self, file: str) -> HubError:
        if not self._offline:
            return HubError(f"{self.name} has no {file}")
        return HubError(
            f"{self.name}: could not get {file} from the hub ({self._offline}); check the name and "
            "the network, or give a folder that holds the model"
        )

    def find(self, file: str) -> Path | None:
        """The local path of one of the model's files, or None if it has no such file."""
        if Path(file).name != file:
            raise HubError(f"{self.name}: {file!r} is not a file's name")
        if self._folder:
            return self._folder / file if (self._folder / file).is_file() else None
        return self._download(file)

    def path(self, file: str) -> Path:
        """The local path of a file that the model must have."""
        if path := self.find(file):
            return path
        raise self._missing(file)

    def json(self, file: str) -> dict[str, Any]:
        """Read a file that holds a JSON object."""
        text = self.path(file).read_bytes()
        try:
            return dict(json.loads(text))
        except (ValueError, TypeError, RecursionError):
            raise HubError(f"{self.name}: {file} is cut off, or is not a JSON object") from None

    def _safetensors(self, file: str) -> dict[str, np.ndarray]:
        try:
            tensors = safetensors.deserialize(self.path(file).read_bytes())
        except safetensors.SafetensorError as error:
            raise HubError(f"{self.name}: {file} is cut off or damaged: {error}") from None
        return {
            name: np.frombuffer(t["data"], _DTYPES[t["dtype"]]).reshape(t["shape"])
            for name, t in tensors
            if t["dtype"] in _DTYPES
        }

    def tensors(self) -> dict[str, np.ndarray]:
        """All the weights, by their names in transformers."""
        if self.find("model.safetensors"):
            return self._safetensors("model.safetensors")
        if self.find(index := "model.safetensors.index.json"):
            shards = sorted(set(self.json(index)["weight_map"].values()))
            return {name: x for shard in shards for name, x in self._safetensors(shard).items()}
        if not (path := self.find("pytorch_model.bin")):
            raise self._missing("model.safetensors or pytorch_model.bin")
        try:
            return read_state_dict(path)
        except DhaaError as error:
            raise HubError(f"{self.name}: {path.name} {error}") from None

    def origin(self) -> Origin:
        """The model's name (or folder name), revision, and the licence that its card states."""
        card = self.find("README.md")
        licence = card_licence(card.read_text("utf-8", "replace")) if card else None
        source = self._folder.resolve().name if self._folder else self.name
        return Origin(source, self._revision, licence)
