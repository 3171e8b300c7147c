"""Options that several commands share."""

from collections.abc import Callable, Collection
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal, TypeAlias

from typer import Argument, Option

Command: TypeAlias = Callable[..., None]

DATA_HELP = "A file of pairs, such as TSV, CSV, TMX or PO; SRC,TGT; tfds:NAME; or tatoeba:spa."
CORPORA_HELP = f"{DATA_HELP} Several may be given, each with a weight as SPEC@0.5."

ModelPath = Annotated[
    str, Argument(metavar="MODEL", help="A model's or run's folder, or the bundled en-es.")
]
Data = Annotated[str | None, Option("--data", metavar="SPEC", help=DATA_HELP)]
Corpora = Annotated[list[str] | None, Option("--data", metavar="SPEC", help=CORPORA_HELP)]
Valid = Annotated[str | None, Option("--valid", metavar="SPEC", help="Your own validation set.")]
Test = Annotated[str | None, Option("--test", metavar="SPEC", help="Your own test set.")]
Langs = Annotated[
    str | None,
    Option("--langs", metavar="SRC,TGT", help="Languages, column names or column numbers."),
]
Encoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="The text's encoding, if not UTF-8.")
]
ConfigName = Annotated[
    str | None, Option("--config", metavar="NAME", help="A preset's name or a YAML file.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a setting; may be repeated."),
]
# The flag of each key of `TranslationOptions`, which keeps that key's name.
_TRANSLATION_FLAGS: dict[str, Any] = {
    "beam": Annotated[int | None, Option("--beam", help="Beam size; 1 is greedy search.")],
    "budget": Annotated[
        float | None, Option("--budget", help="The share of heads to use, up to 1.")
    ],
    "heads": Annotated[int | None, Option("--heads", help="One head count for all sentences.")],
    "margin": Annotated[
        float | None,
        Option("--margin", help="Prune the beam this far behind its best; inf is exact search."),
    ],
    "length_penalty": Annotated[
        float | None,
        Option("--length-penalty", help="0 favours short output; by default the model's."),
    ],
    "speed": Annotated[
        float | None, Option("--speed", help="The best settings that are this many times as fast.")
    ],
    "plain": Annotated[
        bool | None,
        Option(
            "--plain/--no-plain", help="Give the model the text as it is, with nothing protected."
        ),
    ],
    "glossary": Annotated[
        str | None,
        Option("--glossary", metavar="FILE", help="Source and target terms, as a corpus."),
    ],
}
EngineName = Annotated[
    Literal["auto", "native", "jax"],
    Option("--engine", help="auto is native on a machine without an accelerator."),
]
Threads = Annotated[int | None, Option("--threads", help="By default, one for each core.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def translation_flags(
    only: Collection[str] = (), without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command the flags of `TranslationOptions`, which it takes as `**search`."""

    def add_flags(command: Command) -> Command:
        *parameters, _ = signature(command).parameters.values()
        parameters += [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=flag)
            for name, flag in _TRANSLATION_FLAGS.items()
            if name in (only or _TRANSLATION_FLAGS) and name not in without
        ]
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return add_flags


def given(**values: Any) -> dict[str, Any]:
    """The options that the user did give."""
    return {key: value for key, value in values.items() if value is not None}


def data_settings(data: str | None, langs: str | None, encoding: str | None) -> dict[str, Any]:
    """What replaces a model's own data settings.

    Another file is UTF-8 by default: the model's encoding could garble it with no error.
    """
    return given(source=data, langs=langs, encoding=encoding or (data and "utf-8"))
