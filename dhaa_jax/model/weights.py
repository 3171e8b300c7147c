"""A model's weights as typed records of NumPy arrays. JAX takes the same records as pytrees."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dhaa_jax.model.spec import Block, ModelSpec


class Linear(NamedTuple):
    """x @ kernel + bias."""

    kernel: np.ndarray
    bias: np.ndarray


class Router(NamedTuple):
    """An attention block's router, as `algorithm/routing.py` has it. A random one has no threshold.

    `kernel` is [width, routed heads], and `threshold` is of shape [1].
    """

    kernel: np.ndarray
    threshold: np.ndarray | None


class Attention(NamedTuple):
    """An attention block. Heads are concatenated in the projections' outputs and `out`'s inputs.

    For a LayerNorm, `norm` is [2, width]: scale, then shift. `relative` is T5's position bias,
    [buckets, heads].
    """

    norm: np.ndarray
    query: Linear
    key: Linear
    value: Linear
    out: Linear
    relative: np.ndarray | None = None
    router: Router | None = None


class Recurrence(NamedTuple):
    """An SSRU block: relu(c), where c = g * c + (1 - g) * candidate(x), g = sigmoid(forget(x))."""

    norm: np.ndarray
    candidate: Linear
    forget: Linear


class FeedForward(NamedTuple):
    """A feed-forward block: down(activation(up(x)) * gate(x)), where the gate is optional."""

    norm: np.ndarray
    up: Linear
    down: Linear
    gate: Linear | None = None


class Layer(NamedTuple):
    """A Transformer layer. In the encoder it has no `cross_attention`.

    In an SSRU decoder, a `Recurrence` takes the place of `self_attention`.
    """

    self_attention: Attention | Recurrence
    cross_attention: Attention | None
    feed_forward: FeedForward


class Stack(NamedTuple):
    """The encoder or the decoder. `norm` is the final norm's scale, which only pre-norm has."""

    layers: list[Layer]
    norm: np.ndarray | None

    def blocks(self, name: str) -> Iterator[tuple[Block, Any]]:
        """Each block with its weights, in the order in which they run. `name` is the stack's."""
        for i, layer in enumerate(self.layers):
            for kind, weights in zip(("self", "cross", "feed"), layer, strict=True):
                if weights is not None:
                    yield Block(name, kind, i), weights


class Weights(NamedTuple):
    """All of a model's weights. Logits are the decoder's output @ `table`.T + `output_bias`."""

    embedding: np.ndarray
    encoder: Stack
    decoder: Stack
    output: np.ndarray | None = None
    output_bias: np.ndarray | None = None

    @property
    def table(self) -> np.ndarray:
        """The output layer's matrix, with a row for each id that can be written."""
        table = self.embedding if self.output is None else self.output
        return table if self.output_bias is None else table[: len(self.output_bias)]

    def blocks(self) -> list[tuple[Block, Any]]:
        """Each block with its weights, the encoder's first."""
        return [*self.encoder.blocks("encoder"), *self.decoder.blocks("decoder")]


def named_arrays(record: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Each array of a record under its path, such as `encoder.layers.0.feed_forward.up.bias`."""
    if hasattr(record, "shape"):
        yield name, record
    elif record is not None:
        fields = enumerate(record) if isinstance(record, list) else record._asdict().items()
        for field, value in fields:
            yield from named_arrays(value, f"{name}.{field}".lstrip("."))


def assemble(spec: ModelSpec, fetch: Callable[[str, tuple[int, ...]], Any]) -> Weights:
    """Build a spec's weights, calling `fetch(path, shape)` for each array."""
    width, inner = spec.width, spec.heads * spec.head_width

    def linear(name: str, inputs: int, outputs: int) -> Linear:
        return Linear(fetch(f"{name}.kernel", (inputs, outputs)), fetch(f"{name}.bias", (outputs,)))

    def norm(name: str) -> np.ndarray:
        return fetch(f"{name}.norm", (2, width) if spec.norm.kind == "layer" else (width,))

    def attention(name: str, is_routed: bool) -> Attention:
        query, key, value = (linear(f"{name}.{x}", width, inner) for x in ("query", "key", "value"))
        block = Attention(norm(name), query, key, value, linear(f"{name}.out", inner, width))
        if spec.router and is_routed:
            threshold = None if spec.router.random else fetch(f"{name}.router.threshold", (1,))
            kernel = fetch(f"{name}.router.kernel", (width, spec.routed_heads))
            block = block._replace(router=Router(kernel, threshold))
        if spec.positions.kind == "relative" and name.endswith("self_attention"):
            shape = spec.positions.buckets, spec.heads
            return block._replace(relative=fetch(f"{name}.relative", shape))
        return block

    def feed_forward(name: str) -> FeedForward:
        return FeedForward(
            norm(name),
            linear(f"{name}.up", width, spec.ff_width),
            linear(f"{name}.down", spec.ff_width, width),
            linear(f"{name}.gate", width, spec.ff_width) if spec.gated else None,
        )

    def recurrence(name: str) -> Recurrence:
        maps = (linear(f"{name}.{part}", width, width) for part in ("candidate", "forget"))
        return Recurrence(norm(name), *maps)

    def layer(name: str, decodes: bool) -> Layer:
        first, in_scope = f"{name}.self_attention", not decodes or spec.scope != "encoder"
        return Layer(
            recurrence(first) if decodes and spec.decoder == "ssru" else attention(first, in_scope),
            attention(f"{name}.cross_attention", in_scope) if decodes else None,
            feed_forward(f"{name}.feed_forward"),
        )

    def stack(name: str, count: int) -> Stack:
        layers = [layer(f"{name}.layers.{i}", name == "decoder") for i in range(count)]
        return Stack(layers, None if spec.post_norm else norm(name))

    return Weights(
        fetch("embedding", (spec.vocab_size, width)),
        stack("encoder", spec.encoder_layers),
        stack("decoder", spec.decoder_layers),
        None if spec.tied else fetch("output", (spec.output_size, width)),
        fetch("output_bias", (spec.output_size,)) if spec.output_bias else None,
    )


def widened(spec: ModelSpec, weights: Weights) -> Weights:
    """The weights with every float16 or int8 matrix in float32. Other arrays are not copied."""
    arrays = dict(named_arrays(weights))
    return assemble(spec, lambda name, _: np.asarray(arrays[name], np.float32))


def select_units(stack: Stack, spec: ModelSpec, choose: Callable[[Block], Any]) -> Stack:
    """Keep in each block the heads or units that `choose(block)` gives: a slice or indices."""
    name = "decoder" if stack.layers[0].cross_attention else "encoder"

    def outputs(linear: Linear, index: Any) -> Linear:
        return Linear(linear.kernel[:, index], linear.bias[index])

    def attention(block: Attention, heads: Any) -> Attention:
        index = np.arange(spec.heads * spec.head_width).reshape(spec.heads, -1)[heads].ravel()
        index = slice(len(index)) if isinstance(heads, slice) else index
        query, key, value = (outputs(x, index) for x in (block.query, block.key, block.value))
        out = block.out._replace(kernel=block.out.kernel[index])
        relative = None if block.relative is None else block.relative[:, heads]
        return Attention(block.norm, query, key, value, out, relative, block.router)

    def feed_forward(block: FeedForward, units: Any) -> FeedForward:
        down = block.down._replace(kernel=block.down.kernel[units])
        gate = outputs(block.gate, units) if block.gate else None
        return FeedForward(block.norm, outputs(block.up, units), down, gate)

    layers = []
    for i, (first, cross, feed) in enumerate(stack.layers):
        if isinstance(first, Attention):  # An SSRU has no heads.
            first = attention(first, choose(Block(name, "self", i)))
        if cross:
            cross = attention(cross, choose(Block(name, "cross", i)))
        layers.append(Layer(first, cross, feed_forward(feed, choose(Block(name, "feed", i)))))
    return Stack(layers, stack.norm)


def truncate_to_heads(stack: Stack, spec: ModelSpec, heads: int) -> Stack:
    """The part of a stack that runs at that head count, as views."""
    return select_units(stack, spec, lambda block: slice(spec.block_width(block, heads)))


def fuse_linears(*maps: Linear) -> Linear:
    """Concatenate linear layers that share an input into one layer."""
    return Linear(np.hstack([m.kernel for m in maps]), np.hstack([m.bias for m in maps]))


class LoraAdapter(NamedTuple):
    """A LoRA adapter, which turns a kernel into scale[:, None] * kernel + left @ right."""

    scale: np.ndarray
    left: np.ndarray
    right: np.ndarray

    def applied_to(self, kernel: Any) -> Any:
        """The kernel with this adapter merged into it."""
        return self.scale[:, None] * kernel + self.left @ self.right


# What one tier uses in place of the model's own arrays, by their paths: a LoRA adapter for a
# kernel, or a whole new array.
Adapters: TypeAlias = dict[str, Any]


def with_adapters(spec: ModelSpec, arrays: Mapping[str, Any], adapters: Adapters) -> Weights:
    """Build weights from `named_arrays`, NumPy's or JAX's, with a tier's adapters applied."""

    def fetch(name: str, _: tuple[int, ...]) -> Any:
        adapter = adapters.get(name, arrays[name])
        return adapter.applied_to(arrays[name]) if isinstance(adapter, LoraAdapter) else adapter

    return assemble(spec, fetch)
