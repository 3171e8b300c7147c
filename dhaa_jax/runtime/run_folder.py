"""The folder in which a run lives, which is also the stored form of its model."""

import hashlib
import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from dhaa_jax.config import Config, differences, dump_config, load_config
from dhaa_jax.data.corpus import Corpus, digest
from dhaa_jax.data.splits import Splits
from dhaa_jax.data.vocabulary import Vocabulary
from dhaa_jax.errors import DhaaError
from dhaa_jax.runtime import checkpoint
from dhaa_jax.runtime.allocator import Calibration
from dhaa_jax.runtime.disk import require_unused, write_whole
from dhaa_jax.runtime.model import Model

FORMAT_VERSION = 1


def model_contents(model: Model) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays and the record that every checkpoint holds."""
    arrays = {"params": model.params, "calibration": model.calibration._asdict()}
    vocabulary = hashlib.sha256(model.vocabulary.proto).hexdigest()
    shape = model.config.model.model_dump(exclude={"dropout", "dtype"})
    return arrays, {"length_ratio": model.length_ratio, "vocabulary": vocabulary, "shape": shape}


class RunFolder:
    """Knows the files of a run; docs/runs.md describes them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.best = self.path / "checkpoints" / "best"
        self.latest = self.path / "checkpoints" / "latest"

    @cached_property
    def info(self) -> dict[str, Any]:
        """The format version, the languages and the data's fingerprints."""
        file = self.path / "run.json"
        if not file.is_file():
            cause = "it has no run.json" if self.path.is_dir() else "there is no such folder"
            raise DhaaError(f"{self.path} is not a model: {cause}")
        try:
            info = json.loads(file.read_bytes())
            if info["format_version"] > FORMAT_VERSION:
                raise DhaaError(
                    f"{self.path} has format version {info['format_version']}, and this release "
                    f"reads up to {FORMAT_VERSION}; upgrade dhaa-jax"
                )
            return {key: info[key] for key in ("langs", "corpus", "splits")}
        except DhaaError:
            raise
        except (ValueError, KeyError, TypeError):
            raise DhaaError(f"{file} is damaged, or is not from dhaa-jax") from None

    @cached_property
    def config(self) -> Config:
        """The run's settings."""
        _ = self.info  # a newer format is the better message
        return load_config(self.path / "config.yaml")

    def check_config(self, config: Config) -> None:
        """Refuse to train here unless the folder is free or holds a run with these settings."""
        if not (self.path / "run.json").exists():
            require_unused(self.path)
            return
        _ = self.info
        if (self.path / "config.yaml").exists() and (changed := differences(self.config, config)):
            raise DhaaError(
                f"{self.path} holds a run with a different config ({changed}); "
                "repeat its settings to resume, or give a new folder"
            )

    def check_data(self, splits: Splits) -> None:
        """Refuse to go on with other pairs than the run began with."""
        for name, pairs in splits.pairs.items() if (self.path / "run.json").exists() else ():
            if digest(pairs) != self.info["splits"][name]:
                raise DhaaError(
                    f"{self.path} holds a run on different data (the {name} split has changed); "
                    "give the same data to resume, or a new folder"
                )

    def create(
        self, config: Config, corpus: Corpus, splits: Splits, vocabulary: Vocabulary
    ) -> None:
        """Write the files that never change. run.json comes first, to claim the folder."""
        info = {
            "format_version": FORMAT_VERSION,
            "langs": corpus.langs,
            "corpus": digest(corpus.pairs),
            "splits": {name: digest(pairs) for name, pairs in splits.pairs.items()},
        }
        write_whole(self.path / "run.json", json.dumps(info, indent=2) + "\n")
        write_whole(self.path / "config.yaml", dump_config(config))
        write_whole(self.path / "vocab.model", vocabulary.proto)
        for name in ("valid", "test"):
            records = ({"source": s, "target": t} for s, t in splits.pairs[name])
            lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
            write_whole(self.held_out(name), "".join(lines))

    def held_out(self, name: str) -> Path:
        """The file that keeps the validation or test pairs."""
        return self.path / f"{name}.jsonl"

    def model_from(self, arrays: dict[str, Any], record: dict[str, Any]) -> Model:
        """The model in a checkpoint of this run."""
        file = self.path / "vocab.model"
        proto = file.read_bytes() if file.is_file() else b""
        if hashlib.sha256(proto).hexdigest() != record["vocabulary"]:
            raise DhaaError(f"{file} is missing, damaged, or from another run")
        for key, value in record["shape"].items():
            if getattr(self.config.model, key) != value:
                raise DhaaError(f"{self.path}/config.yaml: model.{key} must be {value}, as trained")
        calibration = Calibration(**arrays["calibration"])
        return Model(
            self.config, Vocabulary(proto), arrays["params"], calibration, record["length_ratio"]
        )

    def load_model(self) -> Model:
        """The best model or, before the first validation, the latest."""
        _ = self.info
        saved = checkpoint.on_shelf(self.best) or checkpoint.on_shelf(self.latest)
        if not saved:
            raise DhaaError(f"{self.path} holds no checkpoint yet; run its training command again")
        return self.model_from(*checkpoint.load(saved[-1]))
