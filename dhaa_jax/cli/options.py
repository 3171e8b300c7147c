"""Options that several commands share."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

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
Beam = Annotated[int | None, Option("--beam", help="Beam size; 1 is greedy search.")]
Budget = Annotated[float | None, Option("--budget", help="The share of heads to use, up to 1.")]
Heads = Annotated[int | None, Option("--heads", help="One head count for all sentences.")]
Margin = Annotated[
    float | None,
    Option("--margin", help="Prune the beam this far behind its best; inf is exact search."),
]
LengthPenalty = Annotated[
    float | None, Option("--length-penalty", help="0 favours short output; by default the model's.")
]
Speed = Annotated[
    float | None, Option("--speed", help="The best settings that are this many times as fast.")
]
Plain = Annotated[
    bool | None,
    Option("--plain/--no-plain", help="Give the model the text as it is, with nothing protected."),
]
GlossaryFile = Annotated[
    str | None, Option("--glossary", metavar="FILE", help="Source and target terms, as a corpus.")
]
EngineName = Annotated[
    Literal["auto", "native", "jax"],
    Option("--engine", help="auto is native on a machine without an accelerator."),
]
Threads = Annotated[int | None, Option("--threads", help="By default, one for each core.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def given(**values: Any) -> dict[str, Any]:
    """The options that the user did give."""
    return {key: value for key, value in values.items() if value is not None}


def data_settings(data: str | None, langs: str | None, encoding: str | None) -> dict[str, Any]:
    """What replaces a model's own data settings.

    Another file is UTF-8 by default: the model's encoding could garble it with no error.
    """
    return given(source=data, langs=langs, encoding=encoding or (data and "utf-8"))
