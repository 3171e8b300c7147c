"""The `dhaa` command."""

import logging
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from dhaa_jax import __version__
from dhaa_jax.cli.terminal import say
from dhaa_jax.errors import DhaaError, DhaaWarning

# Each command's module and function. A module is imported only when its command is needed.
COMMANDS = {
    "train": ("train", "command"),
    "eval": ("evaluate", "command"),
    "translate": ("translate", "command"),
    "serve": ("serve", "command"),
    "score": ("corpus", "score"),
    "explain": ("explain", "command"),
    "dial": ("dial", "command"),
    "data": ("corpus", "show_data"),
    "pull": ("models", "pull"),
    "models": ("models", "show_models"),
    "import": ("convert", "import_"),
    "export": ("convert", "export"),
    "study": ("train", "study_command"),
}


def _version(asked: bool) -> None:
    if asked:
        print(f"dhaa-jax {__version__}")
        raise typer.Exit


def _dhaa(
    _: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Train and run translation models with dynamic head allocation."""


def _app(arguments: list[str]) -> typer.Typer:
    """Build the application with only the command that is named, which makes it start faster."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_dhaa)
    for name in COMMANDS.keys() & arguments[:1] or COMMANDS:
        module, function = COMMANDS[name]
        app.command(name)(getattr(import_module(f"dhaa_jax.cli.{module}"), function))
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit; bad input ends in one line on standard error and status 1."""
    for library in ("absl", "sacrebleu"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    with warnings.catch_warnings():
        warnings.simplefilter("default", DhaaWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            _app(sys.argv[1:] if arguments is None else arguments)(arguments, prog_name="dhaa")
        except DhaaError as error:
            say(f"error: {error}")
        except OSError as error:
            say(
                f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}"
            )
    sys.exit(1)
