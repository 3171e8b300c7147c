"""Cutting many sentences into jobs of one tier and length, and keeping the devices busy."""

import math
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple

import jax
import numpy as np

from dhaa_jax.data.batching.packing import bucket_length, fill_rows, pack
from dhaa_jax.engines.jax import programs
from dhaa_jax.engines.jax.decoding import DecoderWeights, Sources, decoder_weights
from dhaa_jax.engines.jax.programs import Shape, shape_for
from dhaa_jax.engines.jax.search import SearchResult
from dhaa_jax.engines.protocol import (
    Hypotheses,
    SearchOptions,
    from_full_attention,
    in_source_order,
)
from dhaa_jax.model.model import Model
from dhaa_jax.model.weights import Stack, Weights
from dhaa_jax.runtime import require_unforked
from dhaa_jax.text.tokens import TokenIds, group_by

_CALL_CHARACTERS = 300_000


class _Job(NamedTuple):
    members: np.ndarray
    decoder_heads: int
    shape: Shape


def _hypotheses(found: SearchResult, sources: Sources) -> Hypotheses:
    """Strip the padding from one job's results."""
    best = found.finished
    counts = np.maximum(1, (best.scores > -np.inf).sum(1))
    tokens = [
        [ids[:length] for ids, length in zip(rows[:count], lengths, strict=False)]
        for rows, lengths, count in zip(best.tokens.tolist(), best.lengths, counts, strict=True)
    ]
    attention = None
    if found.attention is not None:
        attention = []
        for i, texts in enumerate(tokens):
            weights = found.attention[i, :, :, sources.starts[i] :][:, :, : sources.lengths[i]]
            attention.append([weights[k, : len(text) + 1].copy() for k, text in enumerate(texts)])
    scores = np.asarray(best.scores)
    least = np.where(scores > -np.inf, best.least_logp, -np.inf)
    return Hypotheses(tokens, scores, attention, least, np.asarray(found.gap))


class _Replica:
    """A model's weights on one device."""

    def __init__(self, model: Model, blank: np.ndarray, device: Any) -> None:
        self._model, self._device = model, device
        encoder = Weights(model.weights.embedding, model.weights.encoder, Stack([], None))
        self._encoder, self._blank = jax.device_put((encoder, blank), device)
        self._tiers: dict[int, tuple[Weights, DecoderWeights]] = {}

    def _weights(self, heads: int) -> tuple[Weights, DecoderWeights]:
        """The encoder's and decoder's weights. Masked head counts without an adapter share them."""
        model = self._model
        used = self._tier(heads) or model.spec.heads
        key = heads if heads in model.adapters else used
        if key not in self._tiers:
            weights, encoder = model.weights_at(key), self._encoder
            if key in model.adapters:
                encoder = encoder._replace(encoder=weights.encoder)
            decoder = decoder_weights(model.spec, weights, used)
            self._tiers[key] = jax.device_put((encoder, decoder), self._device)
        return self._tiers[key]

    def _tier(self, heads: int) -> int | None:
        return heads if self._model.allocation.fast_path else None

    def _encode(self, sources: TokenIds, heads: np.ndarray, job: _Job) -> Sources:
        spec, shape, row_count = self._model.spec, job.shape, job.shape.encoder_rows
        used = self._tier(job.decoder_heads) or spec.heads
        weights = self._weights(job.decoder_heads)
        rows_held = shape.capacity + row_count - 1  # The last call may write past the capacity.
        with jax.default_device(self._device):
            memory = programs.empty_memory(spec, used, rows_held, shape.row_length)
        memory = jax.device_put(memory, self._device)
        spans = np.zeros((3, shape.capacity), np.int32)
        offset = 0
        for (tier,), members in group_by(heads):
            row = pack(sources.lengths[members], sources.lengths[members], shape.row_length)
            members, row = members[np.argsort(row, kind="stable")], np.sort(row)
            filled = int(row[-1]) + 1
            calls = -(-filled // row_count)
            rows, starts = fill_rows(
                sources.take(members), row, calls * row_count, shape.row_length
            )
            spans[:, members] = offset + row, starts % shape.row_length, sources.lengths[members]
            for call, part in enumerate(np.split(rows, calls, axis=1)):
                inputs = *weights, part, memory, offset + call * row_count, tier
                memory = programs.encode_rows(*inputs, spec=spec, tier=self._tier(tier))
            offset += filled
        return Sources(memory, *spans)

    def search(
        self, sources: TokenIds, heads: np.ndarray, job: _Job, options: SearchOptions
    ) -> Hypotheses:
        model, tier = self._model, self._tier(job.decoder_heads)
        encoded = self._encode(sources.take(job.members), heads[job.members], job)
        found = programs.search_sources(
            self._weights(job.decoder_heads)[1],
            self._encoder.embedding,
            self._blank,
            encoded,
            model.limits.longest_output(encoded.lengths),
            len(job.members),
            job.decoder_heads,
            spec=model.spec,
            tier=tier,
            shape=job.shape,
            options=options,
        )
        found = jax.tree.map(lambda array: array[: len(job.members)], jax.device_get(found))
        return _hypotheses(found, encoded)


class JaxEngine:
    """Runs jobs side by side: one on each accelerator, or one on each core of a CPU."""

    name = "jax"
    concurrency = 2  # one call's text is handled during the other's arithmetic

    def __init__(self, model: Model, threads: int) -> None:
        require_unforked()
        self._model = model
        blank = model.vocabulary.blank()
        replicas = [_Replica(model, blank, device) for device in jax.local_devices()]
        self._workers = max(len(replicas), threads if jax.default_backend() == "cpu" else 1)
        jobs_at_once = self._workers if jax.default_backend() == "cpu" else 1
        self._allowance = min(programs.job_allowance(d, jobs_at_once) for d in jax.local_devices())
        self._idle: SimpleQueue[_Replica] = SimpleQueue()
        for worker in range(self._workers):
            self._idle.put(replicas[worker % len(replicas)])

    def chunk_count(self, characters: int, options: SearchOptions) -> int:
        """See `Engine.chunk_count`. Calls are large, so that they fill the compiled shapes."""
        return math.ceil(characters / _CALL_CHARACTERS)

    def _jobs(self, lengths: np.ndarray, heads: np.ndarray, beam: int) -> list[_Job]:
        heads = np.broadcast_to(self._model.spec.decoder_heads(heads), heads.shape)
        jobs = []
        for (row_length, tier), members in group_by(bucket_length(lengths, 16, 2), heads):
            limits, spec = self._model.limits, self._model.spec
            shape = shape_for(len(members), row_length, beam, limits, spec, self._allowance)
            # Longest first: the slots then run out of work at nearly the same step.
            members = members[np.argsort(-lengths[members], kind="stable")]
            parts = np.array_split(members, -(-len(members) // shape.capacity))
            jobs += [_Job(part, tier, shape) for part in parts]
        return sorted(jobs, key=lambda job: -lengths[job.members].sum())

    def search(
        self,
        sources: TokenIds,
        heads: np.ndarray,
        options: SearchOptions,
        attend: np.ndarray | None = None,
    ) -> Hypotheses:
        """See `Engine.search`."""
        require_unforked()
        compiled = options._replace(attention=options.attention or options.coverage, coverage=False)

        def work(job: _Job) -> tuple[np.ndarray, Hypotheses]:
            replica = self._idle.get()
            try:
                return job.members, replica.search(sources, heads, job, compiled)
            finally:
                self._idle.put(replica)

        jobs = self._jobs(sources.lengths, heads, options.beam)
        with ThreadPoolExecutor(self._workers) as pool:
            parts = list((pool.map if len(jobs) > 1 else map)(work, jobs))
        found = in_source_order(parts, compiled)
        return from_full_attention(found, options, attend, len(self._model.spec.prefix))
