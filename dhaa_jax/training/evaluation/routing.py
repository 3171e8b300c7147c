"""What a routed model's routers choose on given pairs, by teacher forcing."""

from functools import partial
from typing import Any

import numpy as np

from dhaa_jax.data.batching.encoding import EncodedPairs
from dhaa_jax.engines.jax.forced import forced_batches, traced
from dhaa_jax.model.model import Model
from dhaa_jax.model.spec import Block
from dhaa_jax.text.tokens import TokenIds


def block_title(block: Block) -> str:
    """A block's name for a reader, such as "decoder 2, cross"."""
    title = f"{block.stack} {block.layer + 1}"
    return f"{title}, {block.kind}" if block.stack == "decoder" else title


def tokens_by_stack(model: Model, pairs: EncodedPairs) -> dict[str, TokenIds]:
    """The encoder's tokens, which are the sources' with any prefix, and the decoder's."""
    return {"encoder": pairs.sources.prefixed(model.spec.prefix), "decoder": pairs.targets}


def heads_used(model: Model, pairs: EncodedPairs) -> dict[Block, np.ndarray]:
    """For each block that has a router, which heads each of its tokens uses, as [tokens, heads].

    The tokens are the sources', with any prefix, or in the decoder the targets', all in order.
    """
    if not model.spec.router:
        return {}
    spec, sides = model.spec, tokens_by_stack(model, pairs)
    found = {
        b: np.zeros((len(sides[b.stack].ids), spec.heads), bool) for b in spec.allocated_blocks
    }
    heads = np.full(len(pairs), spec.heads, np.int32)
    for plan, batch, gates in forced_batches(model, pairs, heads, partial(traced, field="gates")):
        for block in found:
            side = sides[block.stack]
            rows = batch.target if block.stack == "decoder" else batch.source
            part = side.take(plan.members)
            places = np.repeat(side.starts[plan.members], part.lengths) + part.positions()
            found[block][places] = gates[block][rows[:, 1] > 0] > 0
    return found


def routed_heads(model: Model, pairs: EncodedPairs) -> dict[Block, np.ndarray]:
    """For each block that has a router, the mean number of heads that each pair's tokens use.

    A pair that is too long for the model is not run, and counts at the block's budget.
    """
    spec, means = model.spec, dict[Block, np.ndarray]()
    if not spec.router:
        return means
    fitting = pairs.no_longer_than(model.limits.max_length)
    kept = pairs.take(fitting)
    sides = tokens_by_stack(model, kept)
    for block, used in heads_used(model, kept).items():
        side = sides[block.stack]
        budget = spec.router.budgets[spec.layer_index(block)]
        means[block] = np.full(len(pairs), budget * spec.heads)
        means[block][fitting] = np.add.reduceat(used.sum(1), side.starts) / side.lengths
    return means


def routing_summary(model: Model, pairs: EncodedPairs) -> dict[str, dict[str, Any]]:
    """By block, the `mean` and `deviation` of a token's head count, and each head's `load`.

    A head's load is the share of tokens that use it. In a router that has collapsed, it is near 0
    or 1 for every head.
    """
    kept = pairs.take(pairs.no_longer_than(model.limits.max_length))
    return {
        block_title(block): {
            "mean": round(float(used.sum(1).mean()), 3),
            "deviation": round(float(used.sum(1).std()), 3),
            "load": used.mean(0).round(3).tolist(),
        }
        for block, used in heads_used(model, kept).items()
    }
