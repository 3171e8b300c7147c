"""`dhaa dial`, which prunes a model and measures its speed presets."""

from pathlib import Path

import click

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import Bar, say, show_table
from dhaa_jax.errors import DhaaError

_MAX_MINUTES = 100_000


@click.command()
@options.model_argument
@options.data_option
@options.path_option("--out", "DIR", "Write a copy to this new folder, and leave MODEL alone.")
@click.option(
    "--minutes", type=float, help="With --out, also spend this long distilling the lower tiers."
)
@options.reading_options
@options.loading_options
def command(
    model: str,
    out: Path | None,
    minutes: float | None,
    engine: str,
    threads: int | None,
    **reading: str | None,
) -> None:
    """Measure a model's speed presets for --speed, and calibrate its confidence.

    With --out, a model that was trained with all its heads is pruned first, for --budget. --data
    may be pairs, or plain text in the source language.
    """
    if minutes is not None and not (out and 0 < minutes <= _MAX_MINUTES):
        raise DhaaError(f"--minutes needs --out, and a number above 0 and up to {_MAX_MINUTES:,}")
    process.tune(threads)
    from dhaa_jax.training.dial.run import run_dial

    with Bar() as bar:

        def show(task: str, done: int, total: int | None) -> None:
            bar.show(task, done, total)
            if task == "refitting":  # Each block leaves gaps in the heap, of gigabytes in all.
                process.return_freed_memory()

        data = options.data_settings(**reading)
        result = run_dial(model, data, out, minutes, engine, threads, show)
    for heads, steps, before, after in result.distilled:
        say(
            f"{heads} heads, distilled for {steps:,} steps: the divergence from the full model "
            f"went from {before:.3f} to {after:.3f}"
            f"{'' if after < before else ', so the adapters are not kept'}."
        )
    for heads, agreement in result.agreement.items():
        verdict = "" if heads in result.tiers else ", so that tier is not offered"
        say(f"With {heads} heads, {agreement:.0f}% of words agree with the full model's{verdict}.")
    rows = [("speed", " BLEU  beam  margin  budget")]
    for p in result.presets:
        margin = "" if p.beam == 1 else "inf" if p.margin is None else f"{p.margin:g}"
        rows.append((f"{p.speed:5.2f}", f"{p.bleu:5.2f}  {p.beam:4}  {margin:>6}  {p.budget:6.3g}"))
    show_table(rows)
    say(
        f"The default settings score {result.default_bleu:.2f}, at speed 1 with the "
        f"{result.engine} engine. The speed presets and ladder.png are in {result.folder}."
    )
    if result.is_held_out:
        say(f"They are measured on {result.lines:,} lines that were held out from the fitting.")
        if min(result.agreement) < result.tiers[0]:
            say("More text, or distilling with --minutes 10, may save a tier that is not offered.")
    if not result.has_references:
        say("With no references, BLEU is against the full model's own translations.")
    if result.can_be_pruned:
        say("With --out, the model would be pruned too, which gives it lower budgets.")
