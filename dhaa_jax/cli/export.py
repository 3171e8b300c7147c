"""`dhaa export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import say


def command(
    model: options.ModelPath,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    target: Annotated[Literal["ctranslate2"], typer.Option("--format")] = "ctranslate2",
    heads: Annotated[
        int | None, typer.Option(help="The head count for every sentence; by default all.")
    ] = None,
    quantization: Annotated[
        Literal["float32", "int8"], typer.Option(help="How the weights are stored.")
    ] = "float32",
) -> None:
    """Write a fixed-width model for another runtime."""
    process.tune()
    from dhaa_jax.runtime.export import export_ctranslate2
    from dhaa_jax.runtime.run_folder import RunFolder
    from dhaa_jax.runtime.translator import make_request

    loaded = RunFolder(model).load_model()
    heads = loaded.config.model.heads if heads is None else heads
    make_request(loaded, heads=heads)
    export_ctranslate2(loaded, heads, out, quantization)
    say(f"Wrote a {target} model with {heads} heads in {quantization} to {out}.")
