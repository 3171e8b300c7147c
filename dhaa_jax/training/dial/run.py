"""The work of `dhaa dial`: prune and distil a model, measure its speed presets, and store them."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.readers import source_lines
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model, SpeedPreset
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.storage.lookup import BUNDLED, find_model, is_run, manifest_folder
from dhaa_jax.storage.model_folder import save_measurements, save_model
from dhaa_jax.text.files.writing import atomic_write, locked, new_folder
from dhaa_jax.training.dial.distillation import MAX_LINES, DistillResult, distill, held_out_indices
from dhaa_jax.training.dial.presets import MAX_PAIRS, choose_presets, measure_settings, presets_png
from dhaa_jax.training.dial.pruning import (
    MIN_AGREEMENT,
    can_be_pruned,
    prune,
    tier_agreement,
    with_tiers,
)
from dhaa_jax.training.evaluation.confidence import calibrate_confidence
from dhaa_jax.training.evaluation.report import pairs_to_score
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline


class DialResult(NamedTuple):
    """What `run_dial` measured, and where it stored the result."""

    folder: Path
    presets: tuple[SpeedPreset, ...]
    default_bleu: float
    engine: str
    lines: int  # the number of lines that the presets' sample was drawn from
    is_held_out: bool  # whether the model was pruned or distilled, on other lines
    has_references: bool  # if not, BLEU is against the full model's translations
    distilled: list[DistillResult]
    agreement: dict[int, float]  # of each lower tier with the full model; see `tier_agreement`
    tiers: tuple[int, ...]  # those that are not broken
    can_be_pruned: bool  # whether a copy of the model could still gain lower budgets


def recalibrated(pipeline: Pipeline, pairs: list[Pair]) -> Model:
    """Return the pipeline's model with its confidence fitted to the pairs, if they are enough."""
    model = pipeline.model
    request = make_request(model, detailed=True)
    translations = pipeline.run([source for source, _ in pairs], request)
    confidence = calibrate_confidence(pipeline, translations, pairs)
    return model.changed(confidence=confidence or model.confidence)


def _is_pruned(model: Model) -> bool:
    """Whether `block_widths` come from pruning, and not from a budget for each layer."""
    has_layer_budgets = model.provenance.settings.get("allocation.layer_budgets")
    return bool(model.spec.block_widths and model.allocation.elastic and not has_layer_budgets)


def _read_text(
    folder: Path, pipeline: Pipeline, data: dict[str, Any], is_fitted: bool
) -> tuple[list[str], list[Pair], bool]:
    """Return the lines to fit on, the pairs to measure on, and whether those have references.

    If the model `is_fitted` to the text, the pairs are held out from the lines. The targets of
    plain text are the model's own translations.
    """
    spec, limit = data.get("source"), MAX_LINES if is_fitted else MAX_PAIRS
    if lines := spec and source_lines(spec, data["encoding"], limit):
        pairs = [(line, "") for line in lines]
    else:
        _, pairs = pairs_to_score(folder, pipeline.model, data, None, default="valid")
    sources = [source for source, _ in pairs]
    if is_fitted:
        pairs = [pairs[i] for i in held_out_indices(sources)]
    held_out = [source for source, _ in pairs]
    if lines:
        targets = pipeline.run(held_out, make_request(pipeline.model)).texts()
        pairs = list(zip(held_out, targets, strict=True))
    excluded = set(held_out)
    return [source for source in sources if source not in excluded], pairs, not lines


def run_dial(
    name: str,
    data: dict[str, Any],
    out: Path | None = None,
    minutes: float | None = None,
    engine: str = "auto",
    threads: int | None = None,
    progress: Progress = silent,
) -> DialResult:
    """Measure a model's speed presets, and store them with the model or in a copy of it.

    `data` overrides the model's data settings, and its `source` may be pairs or plain text. If
    `out` names a folder for a copy, a static model is pruned first, and `minutes` is the time to
    spend on distilling its lower tiers. No preset uses a broken tier, and a pruned copy has none.
    """
    folder = find_model(name)
    stored = None if folder.parent == BUNDLED else manifest_folder(folder)
    if not (out or stored):
        raise DhaaError(f"{name} is bundled or in an older form, and is left as it is; give --out")
    # A run is locked, so that training cannot replace the model that is being measured.
    in_place = locked(folder) if is_run(folder) and not out else nullcontext()
    with in_place, new_folder(out) if out else nullcontext() as copy:
        pipeline = Pipeline.load(folder, engine=engine, threads=threads)
        prunes = bool(copy) and can_be_pruned(pipeline.model)
        if minutes and not (prunes or _is_pruned(pipeline.model)):
            raise DhaaError(
                f"--minutes distils a static model, and {name} was trained with fewer heads too; "
                "train it further with `dhaa train --init`"
            )
        progress("translating", 0, None)
        is_fitted = prunes or bool(minutes)
        lines, pairs, has_references = _read_text(folder, pipeline, data, is_fitted)
        held_out = [source for source, _ in pairs]
        if prunes:
            pipeline = Pipeline(prune(pipeline, lines, progress), engine, threads)
        distilled: list[DistillResult] = []
        if minutes:
            model, distilled = distill(pipeline, lines, held_out, minutes, progress)
            pipeline = Pipeline(model, engine, threads)
        agreement = tier_agreement(pipeline, held_out) if pipeline.model.allocation.elastic else {}
        broken = max((heads for heads, f1 in agreement.items() if f1 < MIN_AGREEMENT), default=0)
        tiers = tuple(heads for heads in pipeline.model.spec.tiers if heads > broken)
        if broken and copy and _is_pruned(pipeline.model):
            pipeline = Pipeline(with_tiers(pipeline.model, tiers), engine, threads)
        measured = measure_settings(pipeline, pairs, tiers, progress)
        model = recalibrated(pipeline, pairs) if has_references else pipeline.model
        model = model.changed(speed_presets=choose_presets(measured))
        if copy:
            # Rounding to float16 would change a pruned model's translations at budget 1.
            save_model(model, copy, "float32" if model.spec.block_widths else "float16")
        elif stored:
            save_measurements(stored, model)
        atomic_write((copy or folder) / "ladder.png", presets_png(measured, model.speed_presets))
    return DialResult(
        folder=out or folder,
        presets=model.speed_presets,
        default_bleu=measured[0].bleu,
        engine=pipeline.engine.name,
        lines=len(pairs),
        is_held_out=is_fitted,
        has_references=has_references,
        distilled=distilled,
        agreement=agreement,
        tiers=tiers,
        can_be_pruned=can_be_pruned(model),
    )
