"""The options that several commands share, and the settings that they stand for."""

from collections.abc import Callable, Collection
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal, TypeAlias

from typer import Argument, Option

Command: TypeAlias = Callable[..., None]

DATA_HELP = "A file of pairs, such as TSV, CSV, TMX or PO; SRC,TGT; tfds:NAME; or tatoeba:spa."
CORPORA_HELP = f"{DATA_HELP} Several may be given, each with a weight as SPEC@0.5."

ModelPath = Annotated[
    str, Argument(metavar="MODEL", help="A model's or run's folder, or a pair such as en-es.")
]
Data = Annotated[str | None, Option("--data", metavar="SPEC", help=DATA_HELP)]
Corpora = Annotated[list[str] | None, Option("--data", metavar="SPEC", help=CORPORA_HELP)]
Valid = Annotated[str | None, Option("--valid", metavar="SPEC", help="Your own validation set.")]
Test = Annotated[str | None, Option("--test", metavar="SPEC", help="Your own test set.")]
Langs = Annotated[
    str | None, Option(metavar="SRC,TGT", help="Languages, column names or column numbers.")
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text's encoding, if not UTF-8.")]
ConfigName = Annotated[str | None, Option(metavar="NAME", help="A preset's name or a YAML file.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a setting; may be repeated."),
]
# The type and help of each key of `TranslationOptions`. Its flag is named after the key.
_TRANSLATION_FLAGS: dict[str, tuple[type, Any]] = {
    "beam": (int, Option(help="Beam size; 1 is greedy search.")),
    "budget": (float, Option(help="The share of heads to use, up to 1.")),
    "heads": (int, Option(help="One head count for all sentences.")),
    "margin": (float, Option(help="Prune the beam this far behind its best; inf is exact search.")),
    "length_penalty": (float, Option(help="0 favours short output; by default the model's.")),
    "speed": (float, Option(help="Use the best preset that is this many times as fast.")),
    "plain": (bool, Option(help="Give the model the text as it is, with nothing protected.")),
    "glossary": (str, Option(metavar="FILE", help="Source and target terms, as a corpus.")),
}
EngineName = Annotated[
    Literal["auto", "native", "jax"],
    Option("--engine", help="auto is native on a machine without an accelerator."),
]
Threads = Annotated[int | None, Option("--threads", help="By default, one for each core.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
_MAX_EPOCHS = 100_000


def translation_flags(
    only: Collection[str] = (), without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command the flags of `TranslationOptions`, which it takes as `**search`."""

    def add_flags(command: Command) -> Command:
        *parameters, _ = signature(command).parameters.values()
        keyword = Parameter.KEYWORD_ONLY
        for name, (kind, option) in _TRANSLATION_FLAGS.items():
            if name in (only or _TRANSLATION_FLAGS) and name not in without:
                flag = Annotated[kind | None, option]  # type: ignore[valid-type]
                parameters.append(Parameter(name, keyword, default=None, annotation=flag))
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return add_flags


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
    assignments: list[str] | None,
    init: str | None = None,
    minutes: float | None = None,
    **data: Any,
) -> tuple[str, dict[str, Any]]:
    """Return the name of a run's config, and the overrides from `--set` and the data flags.

    The default config is `fine-tune` with `--init`, `minutes` with `--minutes`, `tiny` with
    `--data`, and otherwise `demo`.
    """
    from dhaa_jax.config.loading import parse_overrides  # slow to import

    if isinstance(source := data.get("source"), list):
        data["source"] = source if len(source) > 1 else next(iter(source), None)
    overrides = parse_overrides(assignments or ())
    overrides |= {f"data.{key}": value for key, value in given(**data).items()}
    if minutes is not None:
        overrides = {"train.minutes": minutes, "train.epochs": _MAX_EPOCHS} | overrides
    default = "minutes" if minutes else "tiny" if "data.source" in overrides else "demo"
    return name or (default if init is None else "fine-tune"), overrides
