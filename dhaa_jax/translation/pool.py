"""Installed models that are loaded on first use, within a bound on their memory."""

import gc
import threading
from collections import Counter, OrderedDict
from typing import Any

from dhaa_jax.errors import DhaaError
from dhaa_jax.storage.model_folder import ModelSummary
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.protocol import Route
from dhaa_jax.translation.results import LineResult

DEFAULT_MEMORY = 2000 * 10**6


class LoadError(DhaaError):
    """An installed model cannot be opened."""


class PipelinePool:
    """Loaded models, of which the least recently used make way for a new one.

    Their estimated memory stays within `memory` bytes, except that a larger model is loaded alone.
    """

    def __init__(self, engine: str, threads: int | None, memory: int = DEFAULT_MEMORY) -> None:
        self._engine, self._threads, self._memory = engine, threads, memory
        self._loaded: OrderedDict[ModelSummary, Pipeline] = OrderedDict()
        self._users = Counter[ModelSummary]()
        self._changed, self._loading = threading.Condition(), threading.Lock()

    def _take(self, model: ModelSummary) -> Pipeline | None:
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

    def _load(self, model: ModelSummary) -> Pipeline:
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

    def results(self, model: ModelSummary, lines: list[str], **options: Any) -> list[LineResult]:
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

    def __init__(self, pool: PipelinePool, model: ModelSummary) -> None:
        self._pool, self.model, self.languages = pool, model, model.languages

    def results(self, lines: list[str], **options: Any) -> list[LineResult]:
        """See `Route.results`."""
        return self._pool.results(self.model, lines, **options)
