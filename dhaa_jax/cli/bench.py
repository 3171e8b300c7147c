"""`dhaa bench`, which times the layer, training and translation."""

from collections.abc import Callable
from functools import wraps
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import Bar, printable
from dhaa_jax.errors import DhaaError
from dhaa_jax.runtime import cores

if TYPE_CHECKING:
    from dhaa_jax.experiments.bench.report import Report


def sweep(flag: str, kind: Any, metavar: str, text: str, default: Any = None) -> Any:
    """An option that takes a list of values, which are repeated or separated by commas."""

    def split(context: click.Context, option: click.Parameter, given: list[str]) -> list[Any]:
        parts = (part for value in given for part in value.split(","))
        values = (click.types.convert_type(kind)(part, option, context) for part in parts)
        return list(dict.fromkeys(values)) or ([] if default is None else [default])

    return click.option(flag, multiple=True, callback=split, metavar=f"{metavar},...", help=text)


def _target(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    from dhaa_jax.experiments.bench.estimate import Target

    return None if text is None else Target.parse(text)


compile_for_option = click.option(
    "--compile-for",
    "target",
    callback=_target,
    metavar="h100:N",
    help="Compile for N GPUs, which need not be there, and estimate the time.",
)


def benchmark(measure: Callable[..., "Report"]) -> Callable[..., None]:
    """Give a function `rounds` and a `progress` callback, and print the report that it returns."""

    @click.option("--rounds", type=click.IntRange(1, 10_000), default=5, help="Timed rounds.")
    @options.json_option
    @options.path_option("--png", "FILE", "Also draw a bar chart.")
    @wraps(measure)
    def command(as_json: bool, png: Path | None, **given: Any) -> None:
        from dhaa_jax.text.files.writing import atomic_write

        if png and (png.suffix.lower() != ".png" or not png.parent.is_dir()):
            raise DhaaError(
                f"--png {png}: expected a name that ends in .png, in an existing folder"
            )
        # A program from an earlier command would hide the time that it takes to compile.
        process.tune(given.get("threads"), cache=False)
        with Bar() as bar:
            report = measure(progress=bar.show, **given)
        print(report.json() if as_json else "\n".join(map(printable, report.lines())))
        if png:
            atomic_write(png, report.png())

    return command


@click.group()
def command() -> None:
    """Measure speed on this machine's devices, or estimate it for GPUs."""


_SIZE, _DTYPE = click.IntRange(1, 2**20), click.Choice(["float32", "bfloat16", "float16"])


@command.command()
@sweep("--width", _SIZE, "N", "Features of a token; by default 512.", 512)
@sweep("--heads", click.IntRange(1, 1024), "N", "By default 8.", 8)
@sweep("--length", _SIZE, "N", "Tokens in an example; by default 64.", 64)
@sweep("--batch", _SIZE, "N", "Examples, over all devices; by default 64.", 64)
@sweep("--budget", float, "SHARE", "By default 0.5.", 0.5)
@sweep("--dtype", _DTYPE, "NAME", "float32, bfloat16 or float16.", "float32")
@click.option("--causal", is_flag=True, help="Hide each token's later ones.")
@compile_for_option
@benchmark
def layer(causal: bool, target: Any, rounds: int, progress: Any, **values: list[Any]) -> "Report":
    """Time the layer beside Flax's attention, forward and backward."""
    from dhaa_jax.experiments.bench.layer import Case, measure

    swept = product(*(values[name] for name in Case._fields[:-1]))
    return measure([Case._make((*each, causal)) for each in swept], target, rounds, progress)


def _config(config: str, settings: tuple[str, ...], **data: Any) -> Any:
    from dhaa_jax.model.settings.loading import load_config, policies_named

    name, overrides = options.requested_settings(config, settings, **data)
    options.allow_policies(policies_named(name, overrides))
    return load_config(name, overrides)


@command.command()
@click.option("--config", default="tiny", metavar="NAME", help="A preset's name or a YAML file.")
@options.set_option
@options.data_option
@options.reading_options
@sweep("--budget", float, "SHARE", "DHAA's budgets; by default the config's.")
@sweep("--scope", click.Choice(["encoder", "all", "blocks"]), "NAME", "encoder, all or blocks.")
@click.option("--steps", type=click.IntRange(1, 10_000), default=12, help="Steps in a round.")
@compile_for_option
@benchmark
def train(
    data: str | None,
    budget: list[float],
    scope: list[str],
    steps: int,
    target: Any,
    rounds: int,
    progress: Any,
    **given: Any,
) -> "Report":
    """Time training steps with static attention and with DHAA, on made-up batches or --data."""
    resolved = _config(source=data, **given)
    from dhaa_jax.experiments.bench import samples
    from dhaa_jax.experiments.bench import train as bench
    from dhaa_jax.experiments.bench.estimate import USABLE_BYTES
    from dhaa_jax.training.hardware import advising_on_memory, fit_to_devices, require_memory

    if target:
        resolved = fit_to_devices(resolved, target.devices, USABLE_BYTES)
    else:
        require_memory(resolved := fit_to_devices(resolved))
    arms = bench.arms(resolved, budget, scope)
    sample = samples.from_corpus(resolved, progress) if data else samples.made_up(resolved)
    if target:
        return bench.compile_for(target, arms, sample, progress)
    with advising_on_memory():
        return bench.measure(arms, sample, steps, rounds, progress)


@command.command()
@click.argument("spec", help=options.DATA_HELP)
@click.option("--config", default="auto", metavar="NAME", help="A preset's name or a YAML file.")
@options.set_option
@options.reading_options
@sweep("--workers", click.IntRange(1, 61), "N", "By default 1, and one for each core.")
@benchmark
def data(spec: str, workers: list[int], rounds: int, progress: Any, **given: Any) -> "Report":
    """Time how fast the host augments a corpus and makes batches of it."""
    resolved = _config(source=spec, **given)
    from dhaa_jax.experiments.bench.data import measure
    from dhaa_jax.experiments.bench.samples import from_corpus
    from dhaa_jax.training.hardware import fit_to_devices

    sample, workers = from_corpus(resolved, progress), workers or sorted({1, cores()})
    return measure(fit_to_devices(resolved), sample, workers, rounds, progress)


@command.command()
@options.model_argument
@click.argument("file", required=False, help="Source text or pairs to time on.")
@sweep("--engine", click.Choice(["native", "jax"]), "NAME", "native or jax; by default both.")
@sweep("--beam", int, "N", "By default 1 and the model's.")
@sweep("--budget", float, "SHARE", "By default the model's, and 0.5 if it is elastic.")
@click.option("--lines", type=click.IntRange(1, 10**6), default=500, help="The most to translate.")
@options.threads_option
@options.policy_option
@benchmark
def translate(model: str, **given: Any) -> "Report":
    """Time a model with each engine, beam and budget."""
    from dhaa_jax.experiments.bench.translate import measure

    return measure(model, **given)
