"""Running the compiled encoder and search over many sentences, in a bounded set of shapes."""

import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from dhaa_jax.config import SearchConfig
from dhaa_jax.core.attention import Heads
from dhaa_jax.core.decoding import (
    KeysValues,
    Sources,
    empty_keys_values,
    make_scorer,
    project_memory,
)
from dhaa_jax.core.search import Found, Rules, search
from dhaa_jax.core.transformer import Params, Rows, Transformer
from dhaa_jax.data.batches import groups, lay_out, pack, width_for
from dhaa_jax.data.prepare import LENGTH_SLACK
from dhaa_jax.data.sentences import BOS, EOS, PAD, UNK, Sentences
from dhaa_jax.runtime.model import Model


class Shape(NamedTuple):
    """Sentences of up to `width` tokens: how many in a call, encoded and searched at once."""

    width: int
    capacity: int
    encoder_rows: int
    slots: int
    steps: int


def shape_for(count: int, width: int, beam: int, length_ratio: float) -> Shape:
    """One of three sizes: for a sentence alone, for a few, and for as many as there are."""
    steps = math.ceil(length_ratio * width) + LENGTH_SLACK
    scale = 1 if jax.default_backend() == "cpu" else 8
    capacity = max(1, scale * 16384 // width)
    if count == 1:
        return Shape(width, 1, 1, 1, steps)
    if count <= capacity // 16:
        return Shape(width, capacity // 16, max(1, capacity // 256), max(1, capacity // 128), steps)
    slots = max(1, min(capacity // 16, scale * 128 // beam))
    return Shape(width, capacity, max(1, capacity // 32), slots, steps)


@partial(jax.jit, static_argnames=("network", "tier", "shape"), donate_argnames="memory")
def encode_rows(
    params: Params,
    rows: Array,
    memory: KeysValues | None,
    offset: Array,
    heads: Array,
    *,
    network: Transformer,
    tier: int | None,
    shape: Shape,
) -> KeysValues:
    """Encode packed rows, and write their cross-attention keys and values at row `offset`."""
    used: Heads = heads if tier is None else tier
    encoded: Any = network.apply({"params": params}, Rows(*rows), used, method="encode")
    decoder_heads = used if network.scope_all else network.config.heads
    new = project_memory(params, network.config, encoded, decoder_heads)
    return jax.tree.map(lambda x, y: lax.dynamic_update_slice_in_dim(x, y, offset, 0), memory, new)


@partial(jax.jit, static_argnames=("network", "tier", "shape", "options", "scored"))
def search_sources(
    params: Params,
    sources: Sources,
    caps: Array,
    count: Array,
    heads: Array,
    blank: Array,
    *,
    network: Transformer,
    tier: int | None,
    shape: Shape,
    options: SearchConfig,
    scored: bool,
) -> Found:
    """Search for the translations of the first `count` encoded sentences."""
    used: Heads = heads if tier is None else tier
    banned = np.isin(np.arange(network.vocab_size), (PAD, UNK, BOS))
    return search(
        make_scorer(params, network.config, sources, used),
        empty_keys_values(network.config, used, shape.slots, shape.steps * options.beam),
        caps,
        count,
        Rules(BOS, EOS, banned, blank),
        slots=shape.slots,
        beam=options.beam,
        steps=shape.steps,
        length_penalty=options.length_penalty,
        scored=scored,
    )


def _cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Engine:
    """A model's weights on the local devices, and workers that keep those devices busy."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._network = model.network
        blank = model.vocabulary.blank()
        devices = jax.local_devices()
        copies = [jax.device_put((model.params, blank), device) for device in devices]
        self.embedding: Array = copies[0][0]["embedding"]
        # A CPU's cores are better used by one search each than by sharing every small product.
        self._workers = len(devices)
        if jax.default_backend() == "cpu":
            self._workers = max(len(devices), _cores())
        self._idle: SimpleQueue[tuple[Params, Array]] = SimpleQueue()
        for worker in range(self._workers):
            self._idle.put(copies[worker % len(copies)])

    def _tier(self, heads: int) -> int | None:
        return heads if self.model.config.allocation.fast_path else None

    def _encode(
        self, params: Params, sources: Sentences, heads: np.ndarray, width: int, shape: Shape
    ) -> Sources:
        height = shape.encoder_rows
        room = shape.capacity + height - 1
        with jax.default_device(params["embedding"].device):
            memory = empty_keys_values(self._network.config, width, room, shape.width)
        memory = jax.device_put(memory, params["embedding"].device)
        spans = np.zeros((3, shape.capacity), np.int32)
        offset = 0
        for (tier,), members in groups(heads):
            row = pack(sources.lengths[members], sources.lengths[members], shape.width)
            members, row = members[np.argsort(row, kind="stable")], np.sort(row)
            used = int(row[-1]) + 1
            calls = -(-used // height)
            rows, starts = lay_out(sources.take(members), row, calls * height, shape.width)
            spans[:, members] = offset + row, starts % shape.width, sources.lengths[members]
            for call, part in enumerate(np.split(rows, calls, axis=1)):
                memory = encode_rows(
                    params, part, memory, offset + call * height, tier,
                    network=self._network, tier=self._tier(tier), shape=shape,
                )  # fmt: skip
            offset += used
        return Sources(memory, *spans)

    def run(
        self, sources: Sentences, heads: np.ndarray, options: SearchConfig, scored: bool
    ) -> tuple[list[list[int]], np.ndarray]:
        """The token ids and the score of each sentence's translation."""
        model, config = self.model, self.model.config
        tokens: list[list[int]] = [[] for _ in range(len(sources))]
        scores = np.zeros(len(sources))
        decoder_heads = (
            heads if self._network.scope_all else np.full_like(heads, config.model.heads)
        )
        jobs = []
        for (width, tier), members in groups(width_for(sources.lengths, 16, 2), decoder_heads):
            shape = shape_for(len(members), width, options.beam, model.length_ratio)
            # Longest first: the slots then run out of work at nearly the same step.
            members = members[np.argsort(-sources.lengths[members], kind="stable")]
            parts = np.array_split(members, -(-len(members) // shape.capacity))
            jobs += [(part, tier, shape) for part in parts]
        jobs.sort(key=lambda job: -sources.lengths[job[0]].sum())

        def work(job: tuple[np.ndarray, int, Shape]) -> None:
            members, tier, shape = job
            params, blank = self._idle.get()
            try:
                computed = self._tier(tier) or config.model.heads
                encoded = self._encode(
                    params, sources.take(members), heads[members], computed, shape
                )
                caps = np.ceil(model.length_ratio * encoded.lengths).astype(np.int32) + LENGTH_SLACK
                found = jax.device_get(search_sources(
                    params, encoded, caps, len(members), tier, blank, network=self._network,
                    tier=self._tier(tier), shape=shape, options=options, scored=scored,
                ))  # fmt: skip
            finally:
                self._idle.put((params, blank))
            scores[members] = found.scores[: len(members)]
            rows = zip(
                members.tolist(), found.tokens.tolist(), found.lengths.tolist(), strict=False
            )
            for index, row, length in rows:
                tokens[index] = row[:length]

        with ThreadPoolExecutor(self._workers) as pool:
            list((pool.map if len(jobs) > 1 else map)(work, jobs))
        return tokens, scores
