"""The options that several commands share, and the settings that they stand for."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

import click

from dhaa_jax.algorithm.policies import allow_policy
from dhaa_jax.errors import DhaaError

Option: TypeAlias = Callable[[Any], Any]  # a decorator of a command


class _LocalPath(click.Path):
    """A path that is no URL, of which `pathlib` would make a local folder such as `gs:`."""

    def convert(self, value: Any, param: Any, context: Any) -> Any:
        if re.match(r"[A-Za-z][A-Za-z\d+.-]+://", str(value)):
            raise DhaaError(
                f"{value} is a URL, and only files and folders are read or written; mount the "
                "bucket, as with gcsfuse, and give a path under its mount point"
            )
        return super().convert(value, param, context)


PATH = _LocalPath(path_type=Path)
DATA_HELP = "A file of pairs, such as TSV, CSV, TMX or PO; SRC,TGT; tfds:NAME; or tatoeba:spa."
CORPORA_HELP = f"{DATA_HELP} Several may be given, each with a weight as SPEC@0.5."


def together(*options: Option) -> Option:
    """One decorator that gives a command all these options, in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


def path_option(flag: str, metavar: str, text: str, required: bool = False) -> Option:
    """An option whose value is a local path."""
    return click.option(flag, type=PATH, required=required, metavar=metavar, help=text)


model_argument = click.argument("model", help="A model's or run's folder, or a pair such as en-es.")
data_option = click.option("--data", metavar="SPEC", help=DATA_HELP)
held_out_options = together(
    click.option("--valid", metavar="SPEC", help="Your own validation set."),
    click.option("--test", metavar="SPEC", help="Your own test set."),
)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="The text's encoding, if not UTF-8."
)
reading_options = together(
    click.option("--langs", metavar="SRC,TGT", help="Languages, column names or column numbers."),
    encoding_option,
)
config_option = click.option("--config", metavar="NAME", help="A preset's name or a YAML file.")
set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a setting; may be repeated.",
)
engine_option = click.option(
    "--engine",
    type=click.Choice(["auto", "native", "jax"]),
    default="auto",
    help="auto is native on a machine without an accelerator.",
)
threads_option = click.option("--threads", type=int, help="By default, one for each core.")


def allow_policies(names: Iterable[str]) -> None:
    """Import the policies of their own that the user named, for this command's models to use."""
    for name in names:
        allow_policy(name)


policy_option = click.option(
    "--policy",
    multiple=True,
    expose_value=False,
    callback=lambda _context, _option, names: allow_policies(names),
    metavar="MODULE:FUNCTION",
    help="Import the allocation policy of your own that a model, run or study names.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
loading_options = together(policy_option, engine_option, threads_option)
# These flags are the keys of `TranslationOptions`, which a command takes as `**search`.
allocation_options = together(
    click.option("--budget", type=float, help="The share of heads to use, up to 1."),
    click.option("--heads", type=int, help="One head count for all sentences."),
)
search_options = together(
    click.option("--beam", type=int, help="Beam size; 1 is greedy search."),
    allocation_options,
    click.option(
        "--margin", type=float, help="Prune the beam this far behind its best; inf is exact search."
    ),
    click.option(
        "--length-penalty", type=float, help="0 favours short output; by default the model's."
    ),
    click.option(
        "--speed", type=float, help="Use the best preset that is this many times as fast."
    ),
)
translation_options = together(
    search_options,
    click.option(
        "--plain/--no-plain",
        default=None,
        help="Give the model the text as it is, with nothing protected.",
    ),
    click.option("--glossary", metavar="FILE", help="Source and target terms, as a corpus."),
)
_MAX_EPOCHS = 100_000


def given(**values: Any) -> dict[str, Any]:
    """Keep only the options that the user gave."""
    return {key: value for key, value in values.items() if value is not None}


def data_settings(data: str | None, langs: str | None, encoding: str | None) -> dict[str, Any]:
    """Return the overrides of a model's data settings that the flags ask for.

    A file given as `--data` is UTF-8 by default, since the encoding of the model's corpus could
    garble it with no error.
    """
    return given(source=data, langs=langs, encoding=encoding or (data and "utf-8"))


def requested_settings(
    name: str | None,
    assignments: Sequence[str],
    init: str | None = None,
    minutes: float | None = None,
    **data: Any,
) -> tuple[str, dict[str, Any]]:
    """Return the name of a run's config, and the overrides from `--set` and the data flags.

    The default config is `fine-tune` with `--init`, `minutes` with `--minutes`, `auto` with
    `--data`, and otherwise `demo`.
    """
    from dhaa_jax.model.settings.loading import parse_overrides  # slow to import

    if isinstance(source := data.get("source"), tuple):
        data["source"] = list(source) if len(source) > 1 else next(iter(source), None)
    overrides = parse_overrides(assignments)
    overrides |= {f"data.{key}": value for key, value in given(**data).items()}
    if minutes is not None:
        overrides = {"train.minutes": minutes, "train.epochs": _MAX_EPOCHS} | overrides
    default = "minutes" if minutes else "auto" if "data.source" in overrides else "demo"
    return name or (default if init is None else "fine-tune"), overrides
