"""`dhaa eval`, which scores one model or compares several."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import say, show_table
from dhaa_jax.errors import DhaaError

# The heading and format of each column in a comparison of models.
_COMPARED = {
    "model": ("model", ""),
    "bleu": ("  BLEU", "6.2f"),
    "bleu_p": ("p", ".3f"),
    "chrf": ("  chrF", "6.2f"),
    "chrf_p": ("p", ".3f"),
    "f1": ("    F1", "6.2f"),
    "precision": ("precision", "9.2f"),
    "recall": ("recall", "6.2f"),
    "head_share": (" heads", "6.1%"),
    "seconds": ("seconds", "7.1f"),
}


def _evaluate_route(
    route: Any, pairs: list[tuple[str, str]], search: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Score the text of a route of several models, which has no loss or head count of its own."""
    from dhaa_jax.training.evaluation.scores import score_text

    started = time.perf_counter()
    records = route.records([source for source, _ in pairs], **search)
    seconds, lines = time.perf_counter() - started, [record["text"] for record in records]
    scores = score_text(lines, [target for _, target in pairs])
    flagged = sum(bool(record["flags"]) for record in records)
    return {"sentences": len(pairs), **scores, "seconds": seconds, "flagged": flagged}, lines


def _show(report: dict[str, Any]) -> None:
    rows = {
        "split": "{split}, {sentences:,} sentences",
        "BLEU": "{bleu:.2f}  {bleu_signature}",
        "chrF": "{chrf:.2f}  {chrf_signature}",
        "tokens": "precision {precision:.1f}, recall {recall:.1f}, F1 {f1:.1f}",
        "confidence": "{flagged:,} lines flagged",
        "time": "{seconds:.1f} s to translate, with any compilation",
    }
    if "engine" in report:  # A path through several models has none of these.
        rows["split"] += ", beam {beam}"
        if report["margin"] is not None:
            rows["split"] += ", margin {margin:g}"
        if report["confidence_correlation"] is not None:
            rows["confidence"] += "; rank correlation with chrF {confidence_correlation:.2f}"
        rows["engine"], rows["accuracy"] = "{engine}", "every pair is past the model's length"
        if report["loss"] is not None:
            rows["accuracy"] = "{accuracy:.1f}% teacher-forced, loss {loss:.3f}"
        rows["tiers"] = ", ".join(f"{n:,} with {h} heads" for h, n in report["tiers"].items())
        rows["compute"] = "{head_share:.1%} of heads, {flop_share:.1%} of FLOPs"
    show_table((name, template.format_map(report)) for name, template in rows.items())


def _compare(reports: list[dict[str, Any]]) -> None:
    columns = [
        [heading, *(format(report[key], form) if key in report else "" for report in reports)]
        for key, (heading, form) in _COMPARED.items()
    ]
    show_table(zip(*columns, strict=True))
    first = reports[0]
    say(
        f"{first['split']}, {first['sentences']:,} sentences; {first['bleu_signature']}. Each p is "
        "against the first model, by a paired bootstrap over the sentences."
    )


@click.command()
@click.argument(
    "models",
    nargs=-1,
    required=True,
    metavar="MODEL...",
    help="Others are compared with the first, on its pairs.",
)
@options.data_option
@click.option("--split", metavar="NAME", help="train, valid, test, or all of the data.")
@options.reading_options
@options.loading_options
@options.json_option
@options.path_option("--hypotheses", "FILE", "Write the translations to a new file.")
@options.path_option("--references", "FILE", "Write the references to a new file.")
@options.translation_options
def command(
    models: tuple[str, ...],
    data: str | None,
    split: str | None,
    langs: str | None,
    encoding: str | None,
    engine: str,
    threads: int | None,
    as_json: bool,
    hypotheses: Path | None,
    references: Path | None,
    **search: Any,
) -> None:
    """Score a model, by default on its run's test split, or compare several."""
    outputs = [path for path in (hypotheses, references) if path]
    for path in outputs:
        if path.is_file() or outputs.count(path) > 1:
            raise DhaaError(f"{path} would be overwritten; give a new file")
    if hypotheses and len(models) > 1:
        raise DhaaError("--hypotheses holds one model's translations; give one model")
    process.tune(threads)
    from dhaa_jax.storage.lookup import model_folder, open_model
    from dhaa_jax.training.evaluation.confidence import confidence_report
    from dhaa_jax.training.evaluation.report import evaluate, pairs_to_score, with_unfinished_note
    from dhaa_jax.training.evaluation.scores import paired_p_values
    from dhaa_jax.translation.options import make_request
    from dhaa_jax.translation.pipeline import Pipeline
    from dhaa_jax.translation.routes import open_route, route_folders

    routes = [open_route(model, engine, threads) for model in models]
    requests = {
        route: make_request(route.model, detailed=True, **search)
        for route in routes
        if isinstance(route, Pipeline)
    }
    reading = options.data_settings(data, langs, encoding)
    folder, first = route_folders(models[0])[0], routes[0]
    # The first model's settings read the pairs, and its languages turn them the right way round.
    if isinstance(first, Pipeline):
        reader = first.model
    else:
        reader = replace(open_model(folder), languages=first.languages)
    split, pairs = pairs_to_score(folder, reader, reading, split)
    reports, systems = [], []
    for name, route in zip(models, routes, strict=True):
        if isinstance(route, Pipeline):
            report, lines, *_, translations = evaluate(route, pairs, requests[route])
            report |= confidence_report(translations, pairs)
        else:
            report, lines = _evaluate_route(route, pairs, search)
        reports.append({"split": split, **with_unfinished_note(report, model_folder(name))})
        systems.append(lines)
    if len(models) > 1:
        tests = [{}, *paired_p_values(systems, [target for _, target in pairs])]
        reports = [{"model": m} | r | p for m, r, p in zip(models, reports, tests, strict=True)]
    if as_json:
        print("\n".join(map(json.dumps, reports)))
    else:
        if len(models) > 1:
            _compare(reports)
        else:
            _show(reports[0])
        for note in dict.fromkeys(report["note"] for report in reports if "note" in report):
            say(f"{note}.")
    for file, lines in ((hypotheses, systems[0]), (references, [t for _, t in pairs])):
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes("".join(f"{line}\n" for line in lines).encode())
