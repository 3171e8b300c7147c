"""`dhaa translate`: lines from a file or a pipe to standard output, or else documents."""

from pathlib import Path
from typing import Any

import click

from dhaa_jax.cli import hints, options, process
from dhaa_jax.errors import DhaaError


def _is_document(file: Path | None, format: str | None, lines_wanted: bool) -> bool:
    """Whether the input has a structure to keep. If not, lines are translated as they come."""
    if format:
        return not (format == "text" and lines_wanted)
    if file is None:
        return False
    from dhaa_jax.translation.documents.formats import SUFFIXES

    return file.is_dir() or SUFFIXES.get(file.suffix.lower(), "text") != "text"


@click.command(context_settings={"allow_extra_args": True})
@options.model_argument
@click.argument(
    "file",
    type=options.PATH,
    required=False,
    help="A file or a folder; by default, standard input.",
)
@options.path_option("--out", "PATH", "The file or folder to write or to update.")
@click.option(
    "--format",
    metavar="NAME",
    help="text, po, xliff, json, yaml, android, properties, srt, vtt, markdown, mdx, "
    "html or docx; by default, the one that the suffix shows.",
)
@click.option(
    "--memory", metavar="SPEC", help="Translations to reuse: a corpus, or OLD_SOURCE,OLD_OUTPUT."
)
@click.option(
    "--overwrite", is_flag=True, help="Translate from scratch. A catalogue is always updated."
)
@click.option(
    "--check", is_flag=True, help="Write nothing, and exit 1 if --out is missing or outdated."
)
@options.loading_options
@click.option(
    "--n-best",
    type=int,
    metavar="N",
    help="Print each line's N best, as line number, score and text.",
)
@click.option("--align", is_flag=True, help="With --json, add word alignments.")
@options.encoding_option
@options.json_option
@options.translation_options
def command(
    model: str,
    file: Path | None,
    out: Path | None,
    format: str | None,
    memory: str | None,
    overwrite: bool,
    check: bool,
    engine: str,
    threads: int | None,
    n_best: int | None,
    align: bool,
    encoding: str | None,
    as_json: bool,
    **search: Any,
) -> None:
    """Translate text, one line out for each line in; or a document, or a folder of them."""
    hints.refuse_text_arguments(model, file)
    out = None if out == Path("-") else out
    if align and not as_json:
        raise DhaaError("--align adds to the records of --json; give both")
    if check and not out:
        raise DhaaError("--check compares a source with its translation; name that with --out")
    document = out or memory or _is_document(file, format, bool(as_json or n_best))
    if document and (as_json or n_best):
        remedy = "save them with > FILE" if out else "--format text reads any file as lines"
        raise DhaaError(
            f"--json and --n-best are for lines on standard output, not for a document; {remedy}"
        )
    process.tune(threads)
    from dhaa_jax.translation.routes import open_route, route_folders

    route = open_route(model, engine, threads)
    asked = options.given(**search, n_best=n_best, align=align)
    if document:
        from dhaa_jax.cli.documents import translate_documents

        inputs = [asked.get("glossary"), *route_folders(model)]
        settings = {"encoding": encoding, "memory": memory, "overwrite": overwrite}
        report = translate_documents(
            route, file, out, format, asked, check, inputs=inputs, **settings
        )
        hints.suggest_better_model(model, len(report.flagged), report.counts.total())
        return
    route.results([], **asked)  # This refuses bad options before any input is waited for.
    if file and file.is_file() and not format:
        from dhaa_jax.translation.documents.formats import format_of

        format_of(file.name, "", None, route.languages.source)  # It refuses other formats.
    from dhaa_jax.cli.lines import translate_lines

    flagged, total = translate_lines(route, file, encoding or "utf-8", asked, as_json)
    hints.suggest_better_model(model, flagged, total)
