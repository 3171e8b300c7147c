"""The work of `dhaa dial`: prune and distil a model, measure its speed presets, and store them."""

from contextlib import nullcontext
from dataclasses import replace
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
from dhaa_jax.training.dial.presets import MAX_PAIRS, measure_settings, pareto_front, presets_png
from dhaa_jax.training.dial.pruning import can_be_pruned, prune_by_importance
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
    has_references: bool  # if not, BLEU is against the full model's translations
    distilled: list[DistillResult]
    can_be_pruned: bool  # whether a copy of the model could still gain lower budgets


def recalibrated(pipeline: Pipeline, pairs: list[Pair]) -> Model:
    """Return the pipeline's model with its confidence fitted to the pairs, if they are enough."""
    model = pipeline.model
    request = make_request(model, detailed=True)
    translations = pipeline.run([source for source, _ in pairs], request)
    confidence = calibrate_confidence(pipeline, translations, pairs)
    return replace(model, confidence=confidence or model.confidence)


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
    spend on distilling its narrow tiers.
    """
    folder = find_model(name)
    stored = None if folder.parent == BUNDLED else manifest_folder(folder)
    if not (out or stored):
        raise DhaaError(f"{name} is bundled or in an older form, and is left as it is; give --out")
    # A run is locked, so that training cannot replace the model that is being measured.
    in_place = locked(folder) if is_run(folder) and not out else nullcontext()
    with in_place, new_folder(out) if out else nullcontext() as copy:
        pipeline = Pipeline.load(folder, engine=engine, threads=threads)
        prune = bool(copy) and can_be_pruned(pipeline.model)
        is_pruned = pipeline.model.spec.block_widths and pipeline.model.allocation.elastic
        if minutes and not (prune or is_pruned):
            raise DhaaError(
                f"--minutes distils a static model, and {name} was trained with fewer heads too; "
                "train it further with `dhaa train --init`"
            )
        limit, spec = MAX_LINES if minutes else MAX_PAIRS, data.get("source")
        if lines := source_lines(spec, data["encoding"], limit) if spec else None:
            pairs = [(line, "") for line in lines]
        else:
            _, pairs = pairs_to_score(folder, pipeline.model, data, None, default="valid")
        sources = held_out = [source for source, _ in pairs]
        if minutes:
            pairs = [pairs[i] for i in held_out_indices(sources)]
            excluded = set(held_out := [source for source, _ in pairs])
            sources = [source for source in sources if source not in excluded]
        if lines:
            progress("translating", 0, None)
            references = pipeline.run(held_out, make_request(pipeline.model)).texts()
            pairs = list(zip(held_out, references, strict=True))
        if prune:
            pipeline = Pipeline(prune_by_importance(pipeline, sources, progress), engine, threads)
        distilled: list[DistillResult] = []
        if minutes:
            model, distilled = distill(pipeline, sources, held_out, minutes, progress)
            pipeline = Pipeline(model, engine, threads)
        measured = measure_settings(pipeline, pairs, progress)
        model = pipeline.model if lines else recalibrated(pipeline, pairs)
        model = replace(model, speed_presets=pareto_front(measured))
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
        has_references=not lines,
        distilled=distilled,
        can_be_pruned=can_be_pruned(model),
    )
