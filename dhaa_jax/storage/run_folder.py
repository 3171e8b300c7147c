"""The folder of a training run; docs/training.md describes its files."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from dhaa_jax.data.corpus.corpus import Corpus, digest
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.data.corpus.splits import Splits
from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.model.model import Model
from dhaa_jax.model.settings.loading import dump_config, load_config
from dhaa_jax.model.settings.schema import Config, differences
from dhaa_jax.storage.checkpoint_dir import new_step, saved_steps
from dhaa_jax.storage.model_folder import (
    FORMAT_VERSION,
    MANIFEST,
    is_model,
    load_model,
    newer_format,
    save_model,
)
from dhaa_jax.text.files.writing import atomic_write, require_unused
from dhaa_jax.text.vocabulary import Vocabulary


class RunInfo(msgspec.Struct, omit_defaults=True):
    """The schema of run.json.

    `corpus` and `splits` are fingerprints of the data. Format 2 marks an export as `model_only`.
    """

    format_version: int
    langs: tuple[str, str] | None
    corpus: str
    splits: dict[str, str]
    model_only: bool = False


class RunFolder:
    """Reads and writes the files of a run, of any format."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.vocabulary, self.corpus = self.path / "vocab.model", self.path / "corpus"
        self.best = self.path / "checkpoints" / "best"
        self.latest = self.path / "checkpoints" / "latest"
        # This marker exists from saving the first best model until saving the first checkpoint.
        self.first_save = self.path / "checkpoints" / "first-save"

    @property
    def info(self) -> RunInfo:
        """The contents of run.json."""
        file = self.path / "run.json"
        try:
            fields = json.loads(file.read_bytes())
            if (version := fields["format_version"]) <= FORMAT_VERSION:
                return msgspec.convert(fields, RunInfo)
        except (ValueError, KeyError, TypeError, msgspec.ValidationError):
            raise DhaaError(f"{file} is damaged, or is not from dhaa-jax") from None
        raise newer_format(file, version)

    @property
    def config(self) -> Config:
        """The run's settings."""
        _ = self.info  # raises if the format is newer, which would explain any bad key
        return load_config(self.path / "config.yaml")

    @property
    def started(self) -> bool:
        """Whether a step has been saved. Until then, the folder may be used for another run."""
        if not (self.path / "run.json").exists():
            return False
        _ = self.info  # raises if run.json is damaged or of a newer format
        return bool(saved_steps(self.latest) or saved_steps(self.best))

    def unfinished_at(self) -> int | None:
        """The last saved step of a run that has more steps to take; None for any other folder."""
        for checkpoint in saved_steps(self.latest)[-1:]:
            # Resuming reports a damaged checkpoint. The best model is usable without it.
            with suppress(OSError, ValueError, KeyError, TypeError):
                record = json.loads((checkpoint / "record.json").read_bytes())["record"]
                return None if record["standing"]["finished"] else int(checkpoint.name)
        return None

    def check_config(self, config: Config) -> None:
        """Refuse to train here unless the folder is free or holds a run with these settings."""
        claimed = (self.path / "run.json").exists()
        if (self.path / MANIFEST).exists() or (claimed and self.info.model_only):
            raise DhaaError(f"{self.path} holds an exported model; give a new folder")
        if not claimed:
            require_unused(self.path)
        elif self.started and (changed := differences(self.config, config)):
            raise DhaaError(
                f"{self.path} holds a run with a different config ({changed}); give a new folder, "
                f"or resume the run with its own config: dhaa train --out {self.path}"
            )

    def check_data(self, splits: Splits) -> None:
        """Refuse to resume with other data than the run began with."""
        if not self.started:
            return
        for name, fingerprint in splits.fingerprints.items():
            if fingerprint != self.info.splits.get(name):
                raise DhaaError(
                    f"{self.path} holds a run on different data (the {name} split has changed); "
                    "give the same data to resume, or a new folder"
                )

    def require_latest(self) -> None:
        """Refuse to restart from step 0 over a best model, unless the first save was cut short."""
        if saved_steps(self.best) and not saved_steps(self.latest) and not self.first_save.exists():
            raise DhaaError(
                f"{self.latest} is missing or empty, so the run cannot resume; restore it, or go "
                f"on from its best model in a new folder with --init {self.path}"
            )

    def has_best(self, step: int, finished: bool) -> bool:
        """Whether the best model, saved at `step`, is still there. Raises if it is damaged."""
        if saved_steps(self.best):
            self.load_model()
            return True
        missing = f"{self.best} is missing its model of step {step:,}"
        if finished:
            raise DhaaError(f"{missing}; restore it. Until then the last step's is used")
        warn(f"{missing}; the next one takes its place")
        return False

    def _write_info(self, info: RunInfo) -> None:
        atomic_write(self.path / "run.json", msgspec.json.format(msgspec.json.encode(info)) + b"\n")

    def create(
        self, config: Config, corpus: Corpus, splits: Splits, vocabulary: Vocabulary
    ) -> None:
        """Write the files that never change. run.json is first, to claim the folder."""
        info = RunInfo(FORMAT_VERSION, corpus.langs, digest(corpus.pairs), splits.fingerprints)
        self._write_info(info)
        atomic_write(self.path / "config.yaml", dump_config(config))
        atomic_write(self.vocabulary, vocabulary.proto)
        for name in ("valid", "test"):
            records = ({"source": s, "target": t} for s, t in splits.pairs[name])
            lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
            atomic_write(self.held_out(name), "".join(lines))

    def held_out(self, name: str) -> Path:
        """The path of the `valid` or `test` split's file."""
        return self.path / f"{name}.jsonl"

    def held_out_pairs(self, name: str) -> list[Pair]:
        """Read the `valid` or `test` split, and check it against its fingerprint."""
        pairs = list(read_corpus(str(self.held_out(name))).pairs)
        if digest(pairs) != self.info.splits.get(name):
            raise DhaaError(
                f"{self.held_out(name)} is damaged or was edited; to score other pairs, give --data"
            )
        return pairs

    def _with_fingerprints(self, model: Model) -> Model:
        fingerprints = {"corpus": self.info.corpus, "splits": self.info.splits}
        return replace(model, provenance=msgspec.structs.replace(model.provenance, **fingerprints))

    def save_best(self, model: Model) -> None:
        """Replace the best model. A run of an older format thereby becomes one of this format."""
        if (info := self.info).format_version < FORMAT_VERSION:
            self._write_info(msgspec.structs.replace(info, format_version=FORMAT_VERSION))
        if not saved_steps(self.latest):
            self.best.mkdir(parents=True, exist_ok=True)
            self.first_save.touch()
        with new_step(self.best, model.provenance.step, max_to_keep=1) as staging:
            save_model(self._with_fingerprints(model), staging)

    def load_model(self) -> Model:
        """Load the best model, or the latest if none is validated, with config.yaml's search."""
        config = self.config
        saved = saved_steps(self.best) or saved_steps(self.latest)
        if not saved:
            raise DhaaError(f"{self.path} holds no checkpoint yet; run its training command again")
        if is_model(saved[-1]):
            return load_model(saved[-1]).changed(search=config.search)
        from dhaa_jax.storage import checkpoint  # only an Orbax checkpoint needs JAX

        model = checkpoint.read_model(self.path, config, self.info.langs, saved[-1])
        return self._with_fingerprints(model)
