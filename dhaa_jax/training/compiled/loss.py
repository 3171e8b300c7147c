"""Label-smoothed cross-entropy through the output layer, summed over real tokens."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from dhaa_jax.model.network.matmul import contract_columns, contract_rows


class Totals(NamedTuple):
    """Sums over real target tokens, so that batches and devices simply add up."""

    nll: Array
    correct: Array
    tokens: Array


def _forward(
    states: Array, table: Array, targets: Array, mask: Array, smoothing: float, exact: bool = False
) -> tuple[tuple[Array, Totals], tuple[Array, ...]]:
    """The loss and its totals, and the arrays that the backward pass needs.

    An accelerator keeps the logits in the states' precision, unless they must be `exact`.
    """
    if exact or jax.default_backend() == "cpu":
        logits = contract_columns(states, table.astype(states.dtype))
    else:
        logits = states @ table.astype(states.dtype).T
    top = logits.max(-1).astype(jnp.float32)
    unnormalised = jnp.exp(logits - top[:, None])
    mass = unnormalised.sum(-1)
    gold = jnp.take_along_axis(logits, targets[:, None], axis=1, mode="clip")
    gold = gold[:, 0].astype(jnp.float32)
    # The mean logit is linear in the table, so it needs no pass over the logits.
    mean = states.astype(jnp.float32) @ table.mean(0)
    nll = top + jnp.log(mass) - gold
    loss = jnp.where(mask, nll + smoothing * (gold - mean), 0).sum()
    correct = (mask & (gold >= top)).sum(dtype=jnp.float32)
    totals = Totals(jnp.where(mask, nll, 0).sum(), correct, mask.sum(dtype=jnp.float32))
    return (loss, totals), (states, table, targets, mask, unnormalised.astype(states.dtype), mass)


def _softmax_times_table(saved: tuple[Array, ...]) -> Float[Array, "N D"]:
    """softmax @ table, from the arrays that `_forward` saved."""
    states, table, _, _, unnormalised, mass = saved
    cast = table.astype(states.dtype)
    return jnp.matmul(unnormalised, cast, preferred_element_type=jnp.float32) / mass[:, None]


def _labels_times_table(table: Array, targets: Array, smoothing: float) -> Float[Array, "N D"]:
    """smoothed labels @ table."""
    return (1 - smoothing) * table[targets] + smoothing * table.mean(0, keepdims=True)


def _softmax_t_times(saved: tuple[Array, ...], rows: Float[Array, "N D"]) -> Float[Array, "V D"]:
    """softmax.T @ rows."""
    *_, unnormalised, mass = saved
    return contract_rows(unnormalised, (rows / mass[:, None]).astype(unnormalised.dtype))


def _minus_labels_t_times(total: Array, targets: Array, smoothing: float, rows: Array) -> Array:
    """total - smoothed labels.T @ rows."""
    total = total.at[targets].add((smoothing - 1) * rows)
    return total - smoothing / len(total) * rows.sum(0, keepdims=True)


def _backward(
    smoothing: float, saved: tuple[Array, ...], cotangent: tuple[Array, Totals]
) -> tuple[Array, Array, None, None]:
    """d loss / d logits = softmax - (1 - s) one-hot - s / V, applied term by term.

    The softmax's division and the two sparse terms move to the small [N, D] side of each
    product, so the [N, V] array is only read by the two matrix multiplications.
    """
    states, table, targets, mask, *_ = saved
    weight = (mask * cotangent[0])[:, None]
    d_states = _softmax_times_table(saved) - _labels_times_table(table, targets, smoothing)
    weighted = states * weight
    d_table = _minus_labels_t_times(_softmax_t_times(saved, weighted), targets, smoothing, weighted)
    return (d_states * weight).astype(states.dtype), d_table, None, None


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def cross_entropy(
    states: Float[Array, "N D"],
    table: Float[Array, "V D"],
    targets: Int[Array, "N"],
    mask: Bool[Array, "N"],
    smoothing: float,
) -> tuple[Array, Totals]:
    """The summed loss of logits `states @ table.T`, and totals that carry no gradient."""
    return _forward(states, table, targets, mask, smoothing, exact=True)[0]


cross_entropy.defvjp(_forward, _backward)


def _elastic_forward(
    full: Array,
    narrow: Array,
    table: Array,
    targets: Array,
    mask: Array,
    smoothing: float,
    distillation: float,
) -> tuple[tuple[Array, Totals], tuple[Any, ...]]:
    (full_loss, totals), teacher = _forward(full, table, targets, mask, smoothing)
    (narrow_loss, _), student = _forward(narrow, table, targets, mask, smoothing)
    # Cross-entropy is linear in its labels, so trading some for the teacher's is a dot product.
    teacher_gap = _softmax_times_table(teacher) - _labels_times_table(table, targets, smoothing)
    distilled = distillation * jnp.where(mask[:, None], narrow * teacher_gap, 0).sum()
    return (full_loss + narrow_loss - distilled, totals), (teacher, student, teacher_gap)


def _elastic_backward(
    smoothing: float, distillation: float, saved: tuple[Any, ...], cotangent: tuple[Array, Totals]
) -> tuple[Array, Array, Array, None, None]:
    """The gradient of both passes. Distillation reuses the teacher's matmuls, so it is free."""
    teacher, student, teacher_gap = saved
    _, table, targets, mask, *_ = teacher
    weight, dtype = (mask * cotangent[0])[:, None], teacher[0].dtype
    d_narrow = _softmax_times_table(student) - _labels_times_table(table, targets, smoothing)
    d_narrow = d_narrow - distillation * teacher_gap
    full, narrow = teacher[0] * weight, student[0] * weight
    d_table = _softmax_t_times(teacher, full - distillation * narrow)
    d_table = d_table + _softmax_t_times(student, narrow)
    d_table = _minus_labels_t_times(d_table, targets, smoothing, full + (1 - distillation) * narrow)
    d_full = (teacher_gap * weight).astype(dtype)
    return d_full, (d_narrow * weight).astype(dtype), d_table, None, None


@partial(jax.custom_vjp, nondiff_argnums=(5, 6))
def elastic_cross_entropy(
    full: Float[Array, "N D"],
    narrow: Float[Array, "N D"],
    table: Float[Array, "V D"],
    targets: Int[Array, "N"],
    mask: Bool[Array, "N"],
    smoothing: float,
    distillation: float,
) -> tuple[Array, Totals]:
    """The summed loss of a pass with all heads and a narrow pass, and the full pass's totals.

    The narrow pass's labels are mixed with the full pass's softmax, which gets the weight
    `distillation` and no gradient.
    """
    return _elastic_forward(full, narrow, table, targets, mask, smoothing, distillation)[0]


elastic_cross_entropy.defvjp(_elastic_forward, _elastic_backward)
