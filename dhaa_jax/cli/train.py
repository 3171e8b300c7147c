"""`dhaa train` and `dhaa study`, which train one model or a grid of models."""

import os
import threading
from pathlib import Path

import click

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import Bar, clock, printable, say
from dhaa_jax.errors import DhaaError

DEFAULT_WARM_START = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@click.command()
@click.option("--out", type=options.PATH, required=True, metavar="DIR", help="The run's folder.")
@options.config_option
@options.corpora_option
@options.valid_option
@options.test_option
@options.langs_option
@options.encoding_option
@options.set_option
@options.policy_option
@click.option("--init", metavar="MODEL", help="Fine-tune a copy of this model.")
@click.option(
    "--continue-from",
    metavar="RUN",
    help="Train this run further, with its settings and optimiser.",
)
@click.option("--minutes", type=float, help="Choose the model and schedule to take this long.")
@click.option(
    "--warm-start",
    is_flag=False,
    flag_value=DEFAULT_WARM_START,
    metavar="[NAME_OR_FOLDER]",
    help=f"Take the vocabulary and embeddings of a pretrained model; alone, {DEFAULT_WARM_START}.",
)
@click.option("--vocabulary", metavar="FILE", help="Your own SentencePiece model.")
@click.option("--profile", is_flag=True, help="Write a JAX trace of a few steps, for TensorBoard.")
@click.option("--coordinator", metavar="HOST:PORT", help="For several hosts: host 0's address.")
@click.option("--hosts", type=click.IntRange(min=1), help="How many hosts there are.")
@click.option("--host-id", type=int, help="This host's number, from 0.")
def command(
    out: Path,
    config: str | None,
    data: tuple[str, ...],
    valid: str | None,
    test: str | None,
    langs: str | None,
    encoding: str | None,
    settings: tuple[str, ...],
    init: str | None,
    continue_from: str | None,
    minutes: float | None,
    warm_start: str | None,
    vocabulary: str | None,
    profile: bool,
    coordinator: str | None,
    hosts: int | None,
    host_id: int | None,
) -> None:
    """Train a model. Run the same command again to resume."""
    if warm_start == "":
        raise DhaaError("--warm-start is empty; give a name, a folder, or no value for the default")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    process.tune(preallocate=True)
    from dhaa_jax.model.settings.loading import (
        load_config,
        policies_named,
        presets_used,
        read_settings,
    )
    from dhaa_jax.model.settings.schema import dotted
    from dhaa_jax.storage.run_folder import RunFolder
    from dhaa_jax.training.fine_tuning import continued_config, fine_tuning_config

    files = {"source": data, "valid": valid, "test": test, "vocabulary": vocabulary}
    name, overrides = options.requested_settings(
        config, settings, init, minutes, **files, langs=langs, encoding=encoding
    )
    options.allow_policies(policies_named(config, overrides))
    overrides |= options.given(warm_start=warm_start)
    run = RunFolder(out)
    pinned = run.pinned_presets()
    if not config and name == "auto" and "tiny" in pinned:
        name = "tiny"  # the default of the releases that this run may have begun in
    presets = presets_used([name], pinned)
    if continue_from is not None:
        if init or config:
            raise DhaaError("--continue-from brings its own settings; change them with --set")
        resolved, presets = continued_config(continue_from, overrides, run), {}
    elif init is None:
        resolved = load_config(name, overrides, presets)
    else:
        resolved = fine_tuning_config(init, name, overrides, run)
        if resolved.data.source is None:
            raise DhaaError("--init needs --data, the pairs to fine-tune on")
    is_sized = resolved.train.minutes or (name == "auto" and not init)
    fixed = None
    if is_sized and continue_from is None:
        fixed = {*overrides, *dotted(read_settings(name, presets))}
    if len({coordinator is None, hosts is None, host_id is None}) > 1:
        raise DhaaError("several hosts need all of --coordinator, --hosts and --host-id")
    from dhaa_jax.cli.train_display import TrainDisplay
    from dhaa_jax.training.hosts import join_hosts
    from dhaa_jax.training.run import train

    if coordinator is not None and hosts is not None and host_id is not None:
        process.share_cores_with_gloo()
        join_hosts(coordinator, hosts, host_id)
    display = TrainDisplay(bar := Bar())
    try:
        with bar, process.handling_signals(display.on_signal):
            progress = train(resolved, out, display, presets, fixed, profile=profile)
        if not progress.finished:
            saved = f" and saved at step {progress.step:,}" if progress.step else ""
            say(f"Stopped{saved}. Run the same command again to resume.")
            raise SystemExit(display.exit_status)
    except SystemExit:
        display.exit_if_busy(display.exit_status)
        raise
    how = "has already finished" if progress.step == display.first_step else "finished"
    why = " (early stopping)" if progress.stalled_at else ""
    say(
        f"The run in {out} {how} at step {progress.step:,}{why}. "
        f"Its best model is from step {progress.best_step:,}."
    )


@click.command()
@click.option("--out", type=options.PATH, required=True, metavar="DIR", help="The study's folder.")
@options.config_option
@click.option("--data", metavar="SPEC", help="Your own corpus; alone, for the paper's Table 2.")
@options.langs_option
@options.encoding_option
@options.set_option
@options.policy_option
@click.option("--report-only", is_flag=True, help="Rebuild the report, and train nothing.")
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Train this many runs at a time.",
)
def study_command(
    out: Path,
    config: str | None,
    data: str | None,
    langs: str | None,
    encoding: str | None,
    settings: tuple[str, ...],
    report_only: bool,
    jobs: int,
) -> None:
    """Run a grid of corpora, arms, seeds and folds, and report on it. Run it again to resume."""
    from dhaa_jax.experiments.study.design import load_study
    from dhaa_jax.experiments.study.report import write_report
    from dhaa_jax.experiments.study.runner import run_study
    from dhaa_jax.model.settings.loading import parse_overrides, policies_named

    if (langs or encoding) and not data:
        raise DhaaError("--langs and --encoding say how to read --data; give that too")
    config = config or (data and "study-table")
    if (not config or report_only) and not (out / "study.yaml").is_file():
        raise DhaaError(f"{out} holds no study yet; start one with --data or --config study-demo")
    overrides = parse_overrides(settings)
    study = load_study(config or out / "study.yaml", overrides, out)
    options.allow_policies(() if report_only else policies_named(config, overrides))
    if data:
        from dhaa_jax.experiments.study.own_corpus import with_corpus

        reading = options.given(langs=langs, encoding=encoding)
        study = with_corpus(study, data, {f"data.{k}": v for k, v in reading.items()}, out)
    stop, received = threading.Event(), []

    def on_signal(number: int, _: object) -> None:
        received.append(number)
        stop.set()

    def show(name: str, done: float, total: int, left: float | None) -> None:
        estimate = "" if left is None else f", about {clock(left)} left"
        bar.show(name, done, total, f"(job {min(total, int(done) + 1)} of {total}{estimate})")

    with Bar() as bar, process.handling_signals(on_signal):
        finished = report_only or run_study(study, out, stop, show, process.tune, jobs)
    rows = write_report(study, out)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if rows[1:] else []:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))
    say(f"The report is in {out / 'report.md'}.")
    if not finished:
        say("The study was stopped. Run the same command again to resume.")
        raise SystemExit(128 + received[0])
