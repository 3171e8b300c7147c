"""`dhaa train`."""

from pathlib import Path
from typing import Annotated

import typer

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import Bar, say
from dhaa_jax.errors import DhaaError


def command(
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The run's folder.")],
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
    from dhaa_jax.cli.settings import requested_settings
    from dhaa_jax.config.loading import load_config, presets_used, read_settings
    from dhaa_jax.config.schema import dotted
    from dhaa_jax.storage.run_folder import RunFolder
    from dhaa_jax.training.fine_tuning import continued_config, fine_tuning_config

    name, overrides = requested_settings(
        config,
        settings,
        init,
        minutes,
        source=data,
        valid=valid,
        test=test,
        langs=langs,
        encoding=encoding,
        vocabulary=vocabulary,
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
    why = ", out of patience" if progress.stale == resolved.train.patience else ""
    say(
        f"The run in {out} {how} at step {progress.step:,}{why}. "
        f"Its best model is from step {progress.best_step:,}."
    )
