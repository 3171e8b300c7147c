"""Structured pruning, which lets a static model run at lower budgets with no training.

The heads and feed-forward units of each block are sorted by importance, so that each tier uses a
prefix of the block, and each lower tier is then refitted. Both steps need only the model's own
translations of plain text. With all its heads, the model computes what it did before.
"""

from msgspec.structs import replace

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.model.settings.model_settings import config_of
from dhaa_jax.model.weights import select_units
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.training.calibration import calibrate
from dhaa_jax.training.dial.distillation import fixed_shape_batches, pseudo_targets, row_length_for
from dhaa_jax.training.dial.importance import rank_units
from dhaa_jax.training.dial.refitting import refit
from dhaa_jax.training.evaluation.scores import score_text
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline

_MAX_LINES, _BATCH_TOKENS, _MAX_BATCHES = 2000, 768, 48
_MAX_CHECKED_LINES = 200
# A tier is broken if its words agree less than this with the full model's: their F1, out of 100.
MIN_AGREEMENT = 70


def can_be_pruned(model: Model) -> bool:
    """Tell whether the model was trained only with all its heads, and has a lower tier."""
    allocation = model.allocation
    return allocation.budget == 1 and not allocation.elastic and len(model.spec.tiers) > 1


def with_tiers(model: Model, tiers: tuple[int, ...]) -> Model:
    """The model with a dial of these tiers. With only its top tier, it is static."""
    allocation, elastic = model.allocation, len(tiers) > 1
    budget = max(allocation.budget, tiers[0] / tiers[-1])
    policy = allocation.policy if allocation.elastic else "dhaa"
    policy = policy if elastic else "static"
    settings = model.provenance.settings | {
        "allocation.policy": policy,
        "allocation.budget": budget,
        "allocation.scope": "blocks",
        "allocation.tiers": list(tiers),
        "train.elastic": elastic,
    }
    return model.changed(
        spec=replace(model.spec, tiers=tiers, scope="blocks"),
        allocation=replace(allocation, policy=policy, budget=budget, elastic=elastic),
        provenance=replace(model.provenance, settings=settings),
        adapters={heads: found for heads, found in model.adapters.items() if heads in tiers},
    )


def prune(pipeline: Pipeline, lines: list[str], progress: Progress = silent) -> Model:
    """Prune, refit and calibrate a static model on a sample of `lines`.

    The lower tiers are those with at least half the heads, or else the highest one.
    """
    progress("translating", 0, None)
    pairs = pseudo_targets(pipeline, lines[:: -(-len(lines) // _MAX_LINES)])
    if not len(pairs):
        raise DhaaError("pruning needs sentences, and this text has nothing to translate")
    *lower, top = pipeline.model.spec.tiers
    model = with_tiers(pipeline.model, (*([h for h in lower if 2 * h >= top] or lower[-1:]), top))
    spec, stored = model.spec, model.stored_weights
    batches = fixed_shape_batches(spec, pairs, row_length_for(spec, pairs), _BATCH_TOKENS)
    batches = batches[:_MAX_BATCHES]
    orders, block_widths = rank_units(spec, pipeline.model.weights, batches, progress)
    model = model.changed(
        spec=replace(spec, block_widths=block_widths),
        weights=stored._replace(
            encoder=select_units(stored.encoder, spec, orders.__getitem__),
            decoder=select_units(stored.decoder, spec, orders.__getitem__),
        ),
    )
    return model.changed(
        adapters=refit(model.spec, model.weights, batches, progress),
        calibration=calibrate(config_of(model), model.weights.embedding, pairs.sources)[0],
    )


def tier_agreement(pipeline: Pipeline, lines: list[str]) -> dict[int, float]:
    """For each lower tier, the F1 of the words in its greedy translations and the full model's."""
    model, lines = pipeline.model, lines[:: -(-len(lines) // _MAX_CHECKED_LINES)]
    *lower, full = (
        pipeline.run(lines, make_request(model, beam=1, heads=heads, plain=True)).texts()
        for heads in model.spec.tiers
    )
    tiers = zip(model.spec.tiers[:-1], lower, strict=True)
    return {heads: score_text(texts, full)["f1"] for heads, texts in tiers}
