"""`dhaa dial`."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import Bar, say, show_table
from dhaa_jax.errors import DhaaError

if TYPE_CHECKING:
    from dhaa_jax.dial.distillation import DistillResult
    from dhaa_jax.model.model import SpeedPreset

_MOST_MINUTES = 100_000


def _describe(rung: "SpeedPreset") -> str:
    margin = "" if rung.beam == 1 else "inf" if rung.margin is None else f"{rung.margin:g}"
    return f"{rung.bleu:5.2f}  {rung.beam:4}  {margin:>6}  {rung.budget:6.3g}"


def command(
    model: options.ModelPath,
    data: options.Data = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write a copy to this new folder, and leave MODEL alone."),
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(help="With --out, spend this long teaching the narrow tiers."),
    ] = None,
    langs: options.Langs = None,
    encoding: options.Encoding = None,
    engine: options.EngineName = "auto",
    threads: options.Threads = None,
) -> None:
    """Measure a model's ladder for --speed, and calibrate its confidence.

    With --out, a model that was trained with all its heads first has them ranked, for --budget.
    --data may be pairs, or plain text in the source language.
    """
    if minutes is not None and not (out and 0 < minutes <= _MOST_MINUTES):
        raise DhaaError(f"--minutes needs --out, and a number above 0 and up to {_MOST_MINUTES:,}")
    process.tune(threads)
    from dhaa_jax.corpus.readers import source_lines
    from dhaa_jax.dial.distillation import MOST_LINES, distill, held_out_indices
    from dhaa_jax.dial.presets import MAX_PAIRS, ladder_png, measure_settings, pareto_front
    from dhaa_jax.dial.pruning import MOST_SENTENCES, can_be_ranked, prune_by_importance
    from dhaa_jax.evaluation.confidence import calibrate_confidence
    from dhaa_jax.evaluation.pairs import pairs_to_score
    from dhaa_jax.formats.writing import atomic_write, locked, new_folder
    from dhaa_jax.storage.lookup import BUNDLED, find_model, format_3_folder, is_run
    from dhaa_jax.storage.model_folder import save_measurements, save_model, write_compactly
    from dhaa_jax.translation.options import make_request
    from dhaa_jax.translation.pipeline import Pipeline

    folder = find_model(model)
    stored = None if folder.parent == BUNDLED else format_3_folder(folder)
    if not (out or stored):
        raise DhaaError(f"{model} is bundled or in an older form, and is left as it is; give --out")
    # A run is locked, so that training cannot replace the model that is being measured.
    in_place = locked(folder) if is_run(folder) and not out else nullcontext()
    with in_place, new_folder(out) if out else nullcontext() as copy, Bar() as bar:
        pipeline = Pipeline.load(folder, engine=engine, threads=threads)
        ranking = bool(copy) and can_be_ranked(pipeline.model)
        if minutes and not (ranking or pipeline.model.spec.block_widths):
            raise DhaaError(
                f"{model} was not trained with all its heads alone, so --minutes has nothing to "
                "teach it; train it further with `dhaa train --init`"
            )
        most = MOST_LINES if minutes else MAX_PAIRS
        lines = source_lines(data, encoding or "utf-8", most) if data else None
        if lines:
            pairs = [(line, "") for line in lines]
        else:
            reading = options.data_settings(data, langs, encoding)
            _, pairs = pairs_to_score(folder, pipeline.model, reading, None, default="valid")
        sources = [source for source, _ in pairs]
        lessons: list[DistillResult] = []
        if minutes:
            pairs = [pairs[i] for i in held_out_indices(sources)]
        held_out = [source for source, _ in pairs]
        if lines:
            bar.show("translating", 0, None)
            full = pipeline.run(held_out, make_request(pipeline.model)).texts()
            pairs = list(zip(held_out, full, strict=True))
        if minutes:
            sources = list(filterfalse(set(held_out).__contains__, sources))
        if ranking:
            dialled = prune_by_importance(
                pipeline, sources[:: -(-len(sources) // MOST_SENTENCES)], bar.show
            )
            pipeline = Pipeline(dialled, engine, threads)
        if minutes:
            dialled, lessons = distill(pipeline, sources, held_out, minutes, bar.show)
            pipeline = Pipeline(dialled, engine, threads)
        measured = measure_settings(pipeline, pairs, bar.show)
        loaded = replace(pipeline.model, speed_presets=(ladder := pareto_front(measured)))
        if not lines:
            request = make_request(loaded, detailed=True)
            translations = pipeline.run([source for source, _ in pairs], request)
            confidence = calibrate_confidence(translations, pairs, request.search.length_penalty)
            loaded = replace(loaded, confidence=confidence or loaded.confidence)
        if copy:
            # Rounding to float16 would change what a ranked model gives at budget 1.
            (save_model if loaded.spec.block_widths else write_compactly)(loaded, copy)
        elif stored:
            save_measurements(stored, loaded)
        atomic_write((copy or folder) / "ladder.png", ladder_png(measured, ladder))
    for heads, steps, before, after in lessons:
        say(
            f"{heads} heads, taught for {steps:,} steps: the divergence from the full model went "
            f"from {before:.3f} to {after:.3f}{'' if after < before else ', so that is not kept'}."
        )
    rows = [(f"{rung.speed:5.2f}", _describe(rung)) for rung in ladder]
    show_table([("speed", " BLEU  beam  margin  budget"), *rows])
    say(
        f"The default settings score {measured[0].bleu:.2f}, at speed 1 with the "
        f"{pipeline.engine.name} engine. The ladder and ladder.png are in {out or folder}."
    )
    if minutes:
        say(f"It is measured on {len(pairs):,} lines that were held out from the teaching.")
    if lines:
        say("With no references, BLEU is against the full model's own translations.")
    if can_be_ranked(loaded):
        say("With --out, its heads would be ranked too, which gives it lower budgets.")
