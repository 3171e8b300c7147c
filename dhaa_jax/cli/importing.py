"""`dhaa import`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from dhaa_jax.cli.terminal import say


def command(
    name: Annotated[
        str, typer.Argument(metavar="NAME_OR_FOLDER", help="On Hugging Face, or on this machine.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    prefix: Annotated[
        str, typer.Option(help="Put before each sentence: T5's task, or a token such as >>deu<<.")
    ] = "",
    langs: Annotated[str | None, typer.Option(metavar="SRC,TGT", help="Its languages.")] = None,
    revision: Annotated[str | None, typer.Option(help="A branch, tag or commit.")] = None,
) -> None:
    """Make a model from a pretrained Marian (OPUS-MT) or T5 translator."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    from dhaa_jax.config.schema import DataConfig, validate
    from dhaa_jax.convert.hub import Repository
    from dhaa_jax.convert.importing import import_model
    from dhaa_jax.formats.writing import new_folder
    from dhaa_jax.storage.model_folder import save_model

    languages = validate(DataConfig, {"langs": langs}, "options").langs
    with new_folder(out) as staging:
        model = import_model(Repository(name, revision), prefix, languages)
        save_model(model, staging)
    origin = model.provenance.origin
    say(f"Wrote {out}. Its licence is {(origin and origin.licence) or 'not stated in its card'}.")
