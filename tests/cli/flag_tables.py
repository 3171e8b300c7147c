"""The tables of flags in docs/reference.md. `python -m tests.cli.flag_tables` rewrites them."""

import re
from importlib import import_module
from pathlib import Path

import click

from dhaa_jax.cli.main import COMMANDS

REFERENCE = Path(__file__).parents[2] / "docs" / "reference.md"
MARKED = re.compile(r"<!-- flags of ([\w ]+) -->\n.*?<!-- end -->", re.DOTALL)


def commands():
    """Every command that does work, under a name such as `dhaa bench layer`."""
    found = {}
    for name, (module, function) in COMMANDS.items():
        command = getattr(import_module(f"dhaa_jax.cli.{module}"), function)
        inner = getattr(command, "commands", {"": command})
        found |= {f"dhaa {name} {key}".strip(): value for key, value in inner.items()}
    return found


def meaning(parameter):
    """A parameter's help as Markdown, followed by its limits and its default in words."""
    parts, kind = [re.sub(r"([<>*|])", r"\\\1", parameter.help)], parameter.type
    if isinstance(kind, click.IntRange) and kind.max is not None:
        parts.append(f"From {kind.min:,} to {kind.max:,}.")
    if type(parameter.default) in (int, float, str) and parameter.default != "":
        parts.append(f"Default: {parameter.default}.")
    if parameter.required and isinstance(parameter, click.Option):
        parts.append("Required.")
    return " ".join(parts)


def table(name, command):
    """A command's usage line, and the arguments and flags that its --help lists."""
    context = click.Context(command, info_name=name, help_option_names=["-h", "--help"])
    rows = ["| argument or flag | meaning |", "| --- | --- |"]
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            flag = record[0].removeprefix("-o, ").replace("|", r"\|")
            flag = re.sub("INTEGER( RANGE)?", "N", flag).replace("FLOAT", "X")
            rows.append(f"| `{flag}` | {meaning(parameter)} |")
    usage = " ".join([name, *command.collect_usage_pieces(context)])
    return "\n".join([f"`{usage}`", "", *rows])


def filled_in(text):
    """The page with each marked table made from its command."""
    known = commands()

    def fill(mark):
        return f"<!-- flags of {mark[1]} -->\n{table(mark[1], known[mark[1]])}\n<!-- end -->"

    return MARKED.sub(fill, text)


if __name__ == "__main__":
    REFERENCE.write_text(filled_in(REFERENCE.read_text("utf-8")), "utf-8")
