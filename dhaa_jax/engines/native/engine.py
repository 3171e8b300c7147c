"""The native engine. Each call runs on its caller's thread, without the GIL.

The engine has no thread or lock of its own, so a forked child process can use it.
"""

import math
import os
from typing import Any

import _dhaa_native as native
import numpy as np

from dhaa_jax.engines.native import layout
from dhaa_jax.engines.protocol import Hypotheses, SearchOptions, alignment_layer, in_source_order
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.model.weights import named_arrays
from dhaa_jax.text.tokens import TokenIds, group_by

# The cost of one call of `search`, as its characters times the model's parameters. This much takes
# about a twentieth of a second, so Ctrl-C is prompt and threads finish at about the same time.
_CALL_COST = 6 * 10**10
_MIN_CALL_CHARACTERS = 5000  # This fills the engine's batch about twice.
_MIN_THREAD_CHARACTERS = 200  # Less text than this is not worth another thread.
# A model of more parameters than this gets batches three times as large. Every step reads its
# weights from main memory, and beside them the batch's cache of keys and values is small.
_LARGE_MODEL = 100_000_000


def chosen_kernel() -> Any:
    """The kernel that DHAA_KERNEL names, or else the fastest that this processor can run."""
    kernels = {kernel.name: kernel for kernel in native.kernels()}
    name = os.environ.get("DHAA_KERNEL") or next(iter(kernels))
    if name not in kernels:
        raise DhaaError(f"DHAA_KERNEL={name}: this processor can run {', '.join(kernels)}")
    return kernels[name]


class NativeEngine:
    """The C++ engine for one model. It packs the weights for a head count on first use.

    `sketched` overrides whether the output layer scores only the likeliest pieces exactly.
    """

    name = "native"

    def __init__(self, model: Model, threads: int, sketched: bool | None = None) -> None:
        self.concurrency, self._model, self.kernel = threads, model, chosen_kernel()
        spec, limits, ids = model.spec, model.limits, model.spec.special_ids
        source_length = limits.max_length + len(spec.prefix)
        self._max_positions = int(max(source_length, limits.longest_output(source_length)))
        weights = model.stored_weights
        self._parameters = sum(array.size for _, array in named_arrays(weights))
        self._batch_factor = 3 if self._parameters > _LARGE_MODEL else 1
        output, self._output_factors = layout.pack_output_layer(self.kernel, weights, sketched)
        self._searcher = native.Searcher(
            layout.as_matrix(weights.embedding),
            spec.position_table(self._max_positions),
            output,
            self._batch_factor,
            getattr(native.Activation, spec.activation),
            spec.norm.epsilon,
            ids.bos,
            ids.eos,
            spec.banned_ids,
            np.flatnonzero(model.vocabulary.blank()[: spec.output_size]).tolist(),
        )
        self._stacks: dict[tuple[str, int], Any] = {}
        if model.allocation.budget == 1 and not model.allocation.elastic:
            # Only one head count is in use. Processes that are forked later share its packing.
            self._stack("encoder", spec.heads)
            self._stack("decoder", spec.heads)

    def _stack(self, name: str, heads: int) -> Any:
        if (name, heads) not in self._stacks:
            model = self._model
            stack = getattr(model.stored_weights_at(heads), name)
            if name == "decoder":
                stack = layout.with_output_divided(stack, self._output_factors)
            self._stacks[name, heads] = layout.pack_stack(
                self.kernel, model.spec, stack, heads, self._max_positions
            )
        return self._stacks[name, heads]

    def chunk_count(self, characters: int, options: SearchOptions) -> int:
        """See `Engine.chunk_count`."""
        size = max(_CALL_COST / self._parameters, _MIN_CALL_CHARACTERS)
        size /= math.ceil(options.beam / 4)
        threads = max(1, min(self.concurrency, characters // _MIN_THREAD_CHARACTERS))
        return threads * math.ceil(characters / size / threads)

    def _search_at(
        self, heads: int, sources: TokenIds, options: SearchOptions, attend: np.ndarray | None
    ) -> Hypotheses:
        """Translate sources that all have one head count, in one call of the C++."""
        spec = self._model.spec
        fields = self._searcher.run(
            self._stack("encoder", heads),
            self._stack("decoder", spec.decoder_heads(heads)),
            sources.ids,
            sources.lengths,
            self._model.limits.longest_output(sources.lengths),
            *options,
            alignment_layer(spec),
            spec.guided_layer is not None,
            2 * heads <= spec.heads,  # With few heads, the output layer estimates coarsely.
            len(spec.prefix),
            attend,
        )
        found = Hypotheses(*fields)
        if not all(found.tokens):
            raise DhaaError("this model's arithmetic overflows, so it cannot translate")
        return found

    def search(
        self,
        sources: TokenIds,
        heads: np.ndarray,
        options: SearchOptions,
        attend: np.ndarray | None = None,
    ) -> Hypotheses:
        """See `Engine.search`."""
        if len(counts := set(heads.tolist())) == 1:
            return self._search_at(counts.pop(), sources, options, attend)
        parts = []
        for (count,), members in group_by(heads):
            mask = None if attend is None else attend[members]
            parts.append((members, self._search_at(count, sources.take(members), options, mask)))
        return in_source_order(parts, options)
