"""Advice for the mistakes and disappointments of a first use of `dhaa translate`."""

import os
import re
import shlex
import sys
from pathlib import Path

import click

from dhaa_jax.cli.terminal import say
from dhaa_jax.errors import DhaaError

BETTER_MODEL = (
    "The bundled en-es is a small model for use offline; `dhaa pull en-es` gives a far better one."
)
# The bundled model flags about 5% of everyday sentences, which it does well, and 20% of news.
_MUCH_FLAGGED = 0.15
_LONGEST_EXAMPLE = 60


def _is_text(argument: str) -> bool:
    """Whether an argument names no file, and reads more like words than like a file's name."""
    path = Path(argument)
    like_a_name = path.suffix[1:].isalnum() or (len(path.parts) > 1 and " " not in argument)
    return argument != "-" and not os.path.lexists(argument) and not like_a_name


def refuse_text_arguments(model: str, file: Path | None) -> None:
    """Show how to pipe a text that was given in place of a file, in quotes or as loose words."""
    context = click.get_current_context()
    words = [*([str(file)] if file else []), *context.args]
    if " " in model and not words and _is_text(model):
        model, words = "en-es", [model]
    if words and _is_text(words[0]):
        if re.fullmatch("[a-z]{2}-[a-z]{2}", pair := f"{model}-{words[0]}"):
            raise DhaaError(f"a language pair is one word, as in: dhaa translate {pair}")
        text = " ".join(words)
        example = text if len(text) <= _LONGEST_EXAMPLE else f"{text[:_LONGEST_EXAMPLE]}…"
        raise DhaaError(
            f"{example}: No such file. To translate a text, pipe it: "
            f"echo {shlex.quote(example)} | dhaa translate {shlex.quote(model)}"
        )
    if context.args:
        context.fail("Give one file, or the folder that holds several.")


def suggest_better_model(model: str, flagged: int, total: int) -> None:
    """Tell a person at a terminal of the better model, if the bundled one flagged much."""
    from dhaa_jax.storage.lookup import BUNDLED, model_folder

    much = flagged > _MUCH_FLAGGED * total
    if much and sys.stderr.isatty() and model_folder(model) == BUNDLED / "en-es":
        say(BETTER_MODEL)
