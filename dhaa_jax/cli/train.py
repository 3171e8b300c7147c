"""`dhaa train` and `dhaa study`, which train one model or a grid of models."""

import threading
from pathlib import Path
from typing import Annotated

import typer

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import Bar, clock, say
from dhaa_jax.errors import DhaaError


def command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run's folder.")],
    config: options.ConfigName = None,
    data: options.Corpora = None,
    valid: options.Valid = None,
    test: options.Test = None,
    langs: options.Langs = None,
    encoding: options.Encoding = None,
    settings: options.Settings = None,
    init: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Fine-tune a copy of this model.")
    ] = None,
    continue_from: Annotated[
        str | None,
        typer.Option(
            metavar="RUN", help="Train this run further, with its settings and optimiser."
        ),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(help="Choose the model and schedule to take this long.")
    ] = None,
    vocabulary: Annotated[
        str | None, typer.Option(metavar="FILE", help="Your own SentencePiece model.")
    ] = None,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="For several hosts: host 0's address.")
    ] = None,
    hosts: Annotated[int | None, typer.Option(min=1, help="How many hosts there are.")] = None,
    host_id: Annotated[int | None, typer.Option(help="This host's number, from 0.")] = None,
) -> None:
    """Train a model. Run the same command again to resume."""
    process.tune()
    from dhaa_jax.config.loading import load_config, presets_used, read_settings
    from dhaa_jax.config.schema import dotted
    from dhaa_jax.storage.run_folder import RunFolder
    from dhaa_jax.training.fine_tuning import continued_config, fine_tuning_config

    files = {"source": data, "valid": valid, "test": test, "vocabulary": vocabulary}
    name, overrides = options.requested_settings(
        config, settings, init, minutes, **files, langs=langs, encoding=encoding
    )
    run = RunFolder(out)
    presets = presets_used([name], run.pinned_presets())
    fixed = None
    if continue_from is not None:
        if init or config:
            raise DhaaError("--continue-from brings its own settings; change them with --set")
        resolved, presets = continued_config(continue_from, overrides, run), {}
    elif init is None:
        resolved = load_config(name, overrides, presets)
        if resolved.train.minutes:
            fixed = {*overrides, *dotted(read_settings(name, presets))}
    else:
        resolved = fine_tuning_config(init, name, overrides, run)
        if resolved.data.source is None:
            raise DhaaError("--init needs --data, the pairs to fine-tune on")
    if len({coordinator is None, hosts is None, host_id is None}) > 1:
        raise DhaaError("several hosts need all of --coordinator, --hosts and --host-id")
    from dhaa_jax.cli.train_display import TrainDisplay
    from dhaa_jax.training.hosts import join_hosts
    from dhaa_jax.training.run import train

    if coordinator is not None and hosts is not None and host_id is not None:
        process.share_cores_with_gloo()
        join_hosts(coordinator, hosts, host_id)
    with Bar() as bar:
        display = TrainDisplay(bar)
        with process.handling_signals(display.on_signal):
            progress = train(resolved, out, display, presets, fixed)
    if not progress.finished:
        say(f"Stopped and saved at step {progress.step:,}. Run the same command again to resume.")
        raise typer.Exit(display.exit_status)
    how = "has already finished" if progress.step == display.first_step else "finished"
    why = " (early stopping)" if progress.stale == resolved.train.patience else ""
    say(
        f"The run in {out} {how} at step {progress.step:,}{why}. "
        f"Its best model is from step {progress.best_step:,}."
    )


def study_command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The study's folder.")],
    config: options.ConfigName = None,
    settings: options.Settings = None,
    report_only: Annotated[
        bool, typer.Option("--report-only", help="Rebuild the report, and train nothing.")
    ] = False,
    jobs: Annotated[
        int, typer.Option(min=1, metavar="N", help="Train this many runs at a time.")
    ] = 1,
) -> None:
    """Run a grid of corpora, arms, seeds and folds, and report on it. Run it again to resume."""
    from dhaa_jax.config.loading import parse_overrides
    from dhaa_jax.study.design import load_study
    from dhaa_jax.study.report import write_report
    from dhaa_jax.study.runner import run_study

    if (config is None or report_only) and not (out / "study.yaml").is_file():
        raise DhaaError(f"{out} holds no study yet; start one with --config study-demo")
    study = load_study(config or out / "study.yaml", parse_overrides(settings or ()), out)
    stop, received = threading.Event(), []

    def on_signal(number: int, _: object) -> None:
        received.append(number)
        stop.set()

    def show(name: str, done: float, total: int, left: float | None) -> None:
        estimate = "" if left is None else f", about {clock(left)} left"
        bar.show(name, done, total, f"(job {min(total, int(done) + 1)} of {total}{estimate})")

    with Bar() as bar, process.handling_signals(on_signal):
        finished = report_only or run_study(study, out, stop, show, process.tune, jobs)
    write_report(study, out)
    say(f"The report is in {out / 'report.md'}.")
    if not finished:
        say("The study was stopped. Run the same command again to resume.")
        raise typer.Exit(128 + received[0])
