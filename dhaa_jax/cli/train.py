"""`dhaa train`, which trains a new model, fine-tunes one, or resumes a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import Bar, say
from dhaa_jax.errors import DhaaError

if TYPE_CHECKING:
    from dhaa_jax.model.settings.schema import Config

DEFAULT_WARM_START = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def _resolve(
    out: Path,
    name: str,
    is_named: bool,
    overrides: dict[str, Any],
    init: str | None,
    continue_from: str | None,
) -> tuple["Config", set[str] | None]:
    """The run's config and, if the run is to be sized, the keys that sizing must leave alone.

    `name` is the user's `--config` if `is_named`, and otherwise the default preset.
    """
    from dhaa_jax.model.settings.loading import load_config, read_settings
    from dhaa_jax.model.settings.schema import changed, dotted, override
    from dhaa_jax.storage.run_folder import RunFolder
    from dhaa_jax.training.fine_tuning import continued_config, fine_tuning_config

    run = RunFolder(out)
    if run.started:
        # The run's own config gives each setting that the command leaves out. Training refuses
        # the result if the command has changed any.
        given = dotted(override(read_settings(name) if is_named else {}, overrides))
        if start := continue_from or init:
            given |= {"init": str(Path(start))}
        if continue_from:
            given |= {"train.keep_optimiser": True}
        return changed(run.config, given, f"the config of {out}"), None
    if continue_from is not None:
        return continued_config(continue_from, overrides), None
    if init is None:
        config = load_config(name, overrides)
    else:
        config = fine_tuning_config(init, name, overrides)
        if config.data.source is None:
            raise DhaaError("--init needs --data, the pairs to fine-tune on")
    if config.train.minutes or (name == "auto" and init is None):
        return config, {*overrides, *dotted(read_settings(name))}
    return config, None


@click.command()
@options.path_option("--out", "DIR", "The run's folder.", required=True)
@options.config_option
@click.option("--data", multiple=True, metavar="SPEC", help=options.CORPORA_HELP)
@options.held_out_options
@options.reading_options
@options.set_option
@options.policy_option
@click.option("--init", metavar="MODEL", help="Fine-tune a copy of this model.")
@click.option(
    "--continue-from",
    metavar="RUN",
    help="Train this run further, with its settings and optimiser.",
)
@click.option("--minutes", type=float, help="Size the model and schedule to take this long.")
@click.option(
    "--warm-start",
    is_flag=False,
    flag_value=DEFAULT_WARM_START,
    metavar="[NAME_OR_FOLDER]",
    help=f"Take the vocabulary and embeddings of a pretrained model; alone, {DEFAULT_WARM_START}.",
)
@click.option("--vocabulary", metavar="FILE", help="Use this SentencePiece model, and learn none.")
@click.option("--profile", is_flag=True, help="Write a JAX trace of a few steps, for TensorBoard.")
@click.option("--coordinator", metavar="HOST:PORT", help="For several hosts: host 0's address.")
@click.option("--hosts", type=click.IntRange(min=1), metavar="N", help="How many hosts there are.")
@click.option("--host-id", type=int, metavar="I", help="This host's number, from 0.")
def command(
    out: Path,
    config: str | None,
    settings: tuple[str, ...],
    init: str | None,
    continue_from: str | None,
    minutes: float | None,
    warm_start: str | None,
    profile: bool,
    coordinator: str | None,
    hosts: int | None,
    host_id: int | None,
    data: tuple[str, ...],
    **reading: str | None,
) -> None:
    """Train a model. To resume a run, repeat its command, or give only its --out."""
    if warm_start == "":
        raise DhaaError("--warm-start is empty; give a name, a folder, or no value for the default")
    if continue_from is not None and (init or config):
        raise DhaaError("--continue-from brings its own settings; change them with --set")
    if (coordinator, hosts, host_id).count(None) in (1, 2):
        raise DhaaError("several hosts need all of --coordinator, --hosts and --host-id")
    process.quieten_hub()
    process.tune(preallocate=True)
    from dhaa_jax.model.settings.loading import policies_named

    name, overrides = options.requested_settings(
        config, settings, init, minutes, source=data, **reading
    )
    options.allow_policies(policies_named(config, overrides))
    overrides |= options.given(warm_start=warm_start)
    resolved, fixed = _resolve(out, name, bool(config), overrides, init, continue_from)
    from dhaa_jax.cli.train_display import TrainDisplay
    from dhaa_jax.training.hosts import join_hosts
    from dhaa_jax.training.run import train

    if coordinator is not None and hosts is not None and host_id is not None:
        process.share_cores_with_gloo()
        join_hosts(coordinator, hosts, host_id)
    display = TrainDisplay(bar := Bar())
    try:
        with bar, process.handling_signals(display.on_signal):
            progress = train(resolved, out, display, fixed, profile=profile)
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
