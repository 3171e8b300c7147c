"""`dhaa import` and `dhaa export`, which convert models from and to other formats."""

from pathlib import Path
from typing import Literal

import click

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import say
from dhaa_jax.errors import DhaaError

Quantization = Literal["int8", "float32"]
QUANTIZATIONS = click.Choice(["int8", "float32"])
_out_option = options.path_option("--out", "DIR", "A new folder.", required=True)


@click.command()
@click.argument("name", metavar="NAME_OR_FOLDER", help="On Hugging Face, or on this machine.")
@_out_option
@click.option("--prefix", help="Put before each sentence: T5's task, or a token such as >>deu<<.")
@click.option("--langs", metavar="SRC,TGT", help="Its languages.")
@click.option("--revision", help="A branch, tag or commit.")
@click.option(
    "--quantization", type=QUANTIZATIONS, default="int8", help="How the weights are stored."
)
def import_(
    name: str,
    out: Path,
    prefix: str | None,
    langs: str | None,
    revision: str | None,
    quantization: Quantization,
) -> None:
    """Make a model from a pretrained translator: Firefox's files, Marian (OPUS-MT) or T5."""
    process.quieten_hub()
    from dhaa_jax.model.settings.schema import DataConfig, validate
    from dhaa_jax.storage.convert.families import stated_languages
    from dhaa_jax.storage.convert.hub import Repository
    from dhaa_jax.storage.convert.importing import import_model
    from dhaa_jax.storage.model_folder import save_model
    from dhaa_jax.text.files.writing import new_folder

    languages = validate(DataConfig, {"langs": langs}, "options").langs
    with new_folder(out) as staging:
        repository = Repository(name, revision)
        model = import_model(repository, prefix or "", languages or stated_languages(repository))
        save_model(model, staging, quantization)
    origin = model.provenance.origin
    say(f"Wrote {out}. Its licence is {(origin and origin.licence) or 'not stated in its card'}.")


@click.command()
@options.model_argument
@_out_option
@click.option(
    "--format",
    "target",
    type=click.Choice(["ctranslate2", "dhaa"]),
    default="ctranslate2",
    help="dhaa is the model alone, without its run.",
)
@click.option("--heads", type=int, help="The head count for every sentence; by default all.")
@click.option(
    "--quantization",
    type=QUANTIZATIONS,
    help="How the weights are stored; by default float32 for ctranslate2 and float16 for dhaa.",
)
def export(
    model: str, out: Path, target: str, heads: int | None, quantization: Quantization | None
) -> None:
    """Write a small copy to share, or a model with one head count for another runtime."""
    if target == "dhaa" and heads is not None:
        raise DhaaError("--heads is for --format ctranslate2; leave it out")
    process.tune()
    from dhaa_jax.storage.convert.to_ctranslate2 import export_ctranslate2
    from dhaa_jax.storage.lookup import find_model, open_model
    from dhaa_jax.storage.model_folder import export_model
    from dhaa_jax.storage.run_folder import RunFolder
    from dhaa_jax.translation.options import make_request

    loaded = open_model(model)
    if step := RunFolder(find_model(model)).unfinished_at():
        say(f"warning: this run is unfinished, at step {step:,}; its training command resumes it")
    if target == "dhaa":
        export_model(loaded, out, quantization or "float16")
        say(f"Wrote the model alone to {out}.")
        return
    quantization = quantization or "float32"
    heads = loaded.spec.heads if heads is None else heads
    make_request(loaded, heads=heads)  # This refuses a head count that the model does not have.
    export_ctranslate2(loaded, heads, out, quantization)
    say(f"Wrote a {target} model with {heads} heads in {quantization} to {out}.")
