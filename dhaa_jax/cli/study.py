"""`dhaa study`, which trains a grid of models and reports on them."""

import threading
from pathlib import Path

import click

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import Bar, clock, say, show_table
from dhaa_jax.errors import DhaaError


@click.command()
@options.path_option("--out", "DIR", "The study's folder.", required=True)
@options.config_option
@click.option("--data", metavar="SPEC", help="Your own corpus; alone, for the paper's Table 2.")
@options.reading_options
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
def command(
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
    if data and not config:
        config = "study-table"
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
    if len(rows) > 1:
        show_table(rows)
    say(f"The report is in {out / 'report.md'}.")
    if not finished:
        say("The study was stopped. Run the same command again to resume.")
        raise SystemExit(128 + received[0])
