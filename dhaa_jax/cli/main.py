"""The `dhaa` command."""

import logging
import os
import signal
import sys
import warnings
from importlib import import_module

import click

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
    "study": ("study", "command"),
    "bench": ("bench", "command"),
}

# Click does not wrap a paragraph that follows a backspace character.
_EXAMPLES = """\b
To begin:
  echo "Where is the station?" | dhaa translate en-es
  dhaa pull de-en    # any other pair, or a far better en-es
  dhaa train --data pairs.tsv --minutes 10 --out runs/mine
"""


class _Commands(click.Group):
    """A group that lists its commands in the order of `COMMANDS`, and ends quietly on Ctrl-C."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, context: click.Context) -> None:
        try:
            super().invoke(context)
        except KeyboardInterrupt:
            context.exit(128 + signal.SIGINT)


def _application(arguments: list[str]) -> click.Group:
    """Build the application with only the command that is named, which makes it start faster."""
    group = _Commands(
        help="Train and run translation models with dynamic head allocation.",
        epilog=_EXAMPLES,
        context_settings={"show_default": True, "help_option_names": ["-h", "--help"]},
    )
    names = arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS
    for name in names:
        module, function = COMMANDS[name]
        command = getattr(import_module(f"dhaa_jax.cli.{module}"), function)
        for option in command.params:
            if option.opts == ["--out"]:
                option.opts.append("-o")
        group.add_command(command, name)
    return click.version_option(__version__, message="dhaa-jax %(version)s")(group)


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit; bad input ends in one line on standard error and status 1."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # The threads of NumPy's BLAS would otherwise spin for a while after its import, which slows it.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    for library in ("absl", "sacrebleu"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    for stream in (sys.stdout, sys.stderr):  # The output has the same bytes on every system.
        stream.reconfigure(  # type: ignore[union-attr]
            encoding="utf-8", errors="backslashreplace", newline="\n"
        )
    with warnings.catch_warnings():
        warnings.simplefilter("default", DhaaWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            _application(arguments).main(arguments, prog_name="dhaa")
        except DhaaError as error:
            say(f"error: {error}")
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            say(f"error: {place}{error.strerror or error}")
    sys.exit(1)
