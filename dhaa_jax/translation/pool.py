"""Installed models that are loaded on first use, within a bound on their memory."""

import gc
import math
import threading
from collections import Counter, OrderedDict
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import safetensors

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Languages, SpeedPreset
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.storage.model_folder import MANIFEST, VOCABULARY, WEIGHTS
from dhaa_jax.text.mapped_vocabulary import open_vocabulary
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.protocol import Route
from dhaa_jax.translation.results import LineResult

DEFAULT_MEMORY = 2000 * 10**6
# A loaded model has its weights in float32, and the engine's packed copy of them.
_BYTES_PER_PARAMETER = 7


class LoadError(DhaaError):
    """An installed model cannot be opened."""


class _Summary(msgspec.Struct):
    """The parts of model.json that are needed before a model is loaded."""

    spec: ModelSpec
    languages: Languages
    speed_presets: tuple[SpeedPreset, ...] = msgspec.field(default=(), name="ladder")


class StoredModel:
    """What a `Model` says of itself, read from its folder without its weights."""

    def __init__(self, folder: Path) -> None:
        try:
            summary = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=_Summary)
            with safetensors.safe_open(folder / WEIGHTS, "numpy") as arrays:
                shapes = [arrays.get_slice(name).get_shape() for name in arrays.keys()]  # noqa: SIM118
        except (OSError, ValueError, msgspec.MsgspecError, safetensors.SafetensorError) as error:
            raise LoadError(f"{folder} is damaged, or from a later release: {error}") from None
        self.folder, self.memory = folder, _BYTES_PER_PARAMETER * sum(map(math.prod, shapes))
        self.spec, self.languages, self.speed_presets = msgspec.structs.astuple(summary)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The model's vocabulary."""
        return open_vocabulary((self.folder / VOCABULARY).read_bytes())


class PipelinePool:
    """Loaded models, of which the least recently used make way for a new one.

    Their estimated memory stays within `memory` bytes, except that a larger model is loaded alone.
    """

    def __init__(self, engine: str, threads: int | None, memory: int = DEFAULT_MEMORY) -> None:
        self._engine, self._threads, self._memory = engine, threads, memory
        self._loaded: OrderedDict[StoredModel, Pipeline] = OrderedDict()
        self._users = Counter[StoredModel]()
        self._changed, self._loading = threading.Condition(), threading.Lock()

    def _take(self, model: StoredModel) -> Pipeline | None:
        with self._changed:
            if model in self._loaded:
                self._loaded.move_to_end(model)
                self._users[model] += 1
            return self._loaded.get(model)

    def _make_room(self, needed: int) -> None:
        """Unload models, and wait for the calls that are still using them."""
        with self._changed:
            unloaded = []
            while self._loaded and needed + sum(m.memory for m in self._loaded) > self._memory:
                unloaded.append(self._loaded.popitem(last=False)[0])
            self._changed.wait_for(lambda: not any(self._users[model] for model in unloaded))
        if unloaded:
            gc.collect()  # A pipeline's caches refer to each other.

    def _load(self, model: StoredModel) -> Pipeline:
        with self._loading:
            if pipeline := self._take(model):
                return pipeline
            self._make_room(model.memory)
            try:
                pipeline = Pipeline.load(model.folder, engine=self._engine, threads=self._threads)
            except DhaaError as error:
                raise LoadError(str(error)) from None
            with self._changed:
                self._loaded[model] = pipeline
                self._users[model] += 1
            return pipeline

    def results(self, model: StoredModel, lines: list[str], **options: Any) -> list[LineResult]:
        """Translate with a model, which stays loaded until the call ends."""
        pipeline = self._take(model) or self._load(model)
        try:
            return pipeline.results(lines, **options)
        finally:
            del pipeline
            with self._changed:
                self._users[model] -= 1
                self._changed.notify_all()


class PooledPipeline(Route):
    """The route of one installed model, which a pool loads when it is needed."""

    def __init__(self, pool: PipelinePool, model: StoredModel) -> None:
        self._pool, self.model = pool, model

    def results(self, lines: list[str], **options: Any) -> list[LineResult]:
        """See `Route.results`."""
        return self._pool.results(self.model, lines, **options)
