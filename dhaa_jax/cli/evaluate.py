"""`dhaa eval`, which scores one model or compares several."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import printable, say, show_table
from dhaa_jax.errors import DhaaError


def _rows_without_a_model(r: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        ("split", f"{r['split']}, {r['sentences']:,} sentences"),
        ("BLEU", f"{r['bleu']:.2f}  {r['bleu_signature']}"),
        ("chrF", f"{r['chrf']:.2f}  {r['chrf_signature']}"),
        ("confidence", f"{r['flagged']:,} lines flagged"),
        ("time", f"{r['seconds']:.1f} s to translate, with any compilation"),
    ]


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


def _show(r: dict[str, Any]) -> None:
    if "loss" not in r:
        show_table(_rows_without_a_model(r))
        return
    forced = "every pair is past the model's length"
    if r["loss"] is not None:
        forced = f"{r['accuracy']:.1f}% teacher-forced, loss {r['loss']:.3f}"
    ranks = r["confidence_correlation"]
    ranks = "" if ranks is None else f"; rank correlation with chrF {ranks:.2f}"
    pruned = "" if r["margin"] is None else f", margin {r['margin']:g}"
    rows = {
        "split": f"{r['split']}, {r['sentences']:,} sentences, beam {r['beam']}{pruned}",
        "engine": r["engine"],
        "BLEU": f"{r['bleu']:.2f}  {r['bleu_signature']}",
        "chrF": f"{r['chrf']:.2f}  {r['chrf_signature']}",
        "tokens": f"precision {r['precision']:.1f}, recall {r['recall']:.1f}, F1 {r['f1']:.1f}",
        "accuracy": forced,
        "confidence": f"{r['flagged']:,} lines flagged{ranks}",
        "time": f"{r['seconds']:.1f} s to translate, with any compilation",
        "tiers": ", ".join(f"{n:,} with {heads} heads" for heads, n in r["tiers"].items()),
        "compute": f"{r['head_share']:.1%} of heads, {r['flop_share']:.1%} of FLOPs",
    }
    show_table(rows.items())


def _compare(reports: list[dict[str, Any]]) -> None:
    def cell(report: dict[str, Any], name: str) -> str:
        p = report.get(f"{name}_p")
        return f"{report[name]:6.2f}  {'' if p is None else f'{p:.3f}':5}"

    scores = f"{'BLEU':>6}  {'p':5}  {'chrF':>6}  {'p':5}  {'F1':>6}  precision  recall"
    rows = [("model", f"{scores}  {'heads':>6}  seconds")]
    for r in reports:
        share = f"{r['head_share']:.1%}" if "head_share" in r else ""
        tokens = f"{r['f1']:6.2f}  {r['precision']:9.2f}  {r['recall']:6.2f}"
        cells = cell(r, "bleu"), cell(r, "chrf"), tokens, f"{share:>6}", f"{r['seconds']:7.1f}"
        rows.append((printable(r["model"]), "  ".join(cells)))
    show_table(rows)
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
@options.langs_option
@options.encoding_option
@options.policy_option
@options.engine_option
@options.threads_option
@options.json_option
@click.option(
    "--hypotheses", type=options.PATH, metavar="FILE", help="Write the translations to a new file."
)
@click.option(
    "--references", type=options.PATH, metavar="FILE", help="Write the references to a new file."
)
@options.translation_flags()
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
    if hypotheses and models[1:]:
        raise DhaaError("--hypotheses holds one model's translations; give one model")
    process.tune(threads)
    from dhaa_jax.storage.lookup import model_folder, open_model
    from dhaa_jax.training.evaluation.confidence import confidence_report
    from dhaa_jax.training.evaluation.report import evaluate, pairs_to_score, unfinished_note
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
        reports.append({"split": split, **report, **unfinished_note(model_folder(name))})
        systems.append(lines)
    if models[1:]:
        tests = [{}, *paired_p_values(systems, [target for _, target in pairs])]
        reports = [{"model": m} | r | p for m, r, p in zip(models, reports, tests, strict=True)]
    if as_json:
        print("\n".join(map(json.dumps, reports)))
    elif models[1:]:
        _compare(reports)
    else:
        _show(reports[0])
    for note in () if as_json else dict.fromkeys(r["note"] for r in reports if "note" in r):
        say(f"{note}.")
    for file, lines in ((hypotheses, systems[0]), (references, [t for _, t in pairs])):
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes("".join(f"{line}\n" for line in lines).encode())
