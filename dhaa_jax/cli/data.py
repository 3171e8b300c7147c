"""`dhaa data`."""

import sys
from typing import Annotated

import typer

from dhaa_jax.cli import options
from dhaa_jax.cli.terminal import Bar, show_table


def command(
    spec: Annotated[list[str], typer.Argument(metavar="SPEC...", help=options.CORPORA_HELP)],
    langs: options.Langs = None,
    encoding: options.Encoding = None,
    valid: options.Valid = None,
    test: options.Test = None,
    config: options.ConfigName = None,
    settings: options.Settings = None,
    print_pairs: Annotated[
        bool, typer.Option("--print", help="Write only the pairs: source, tab, target.")
    ] = False,
) -> None:
    """Show what is read from corpora, and how training would split and clean them."""
    from dhaa_jax.cli.settings import requested_settings
    from dhaa_jax.config.loading import load_config
    from dhaa_jax.corpus.mixture import read_others
    from dhaa_jax.corpus.splits import read_data
    from dhaa_jax.corpus.summary import summarise

    name, overrides = requested_settings(
        config, settings, source=spec, valid=valid, test=test, langs=langs, encoding=encoding
    )
    data = load_config(name, overrides).data
    with Bar() as bar:
        corpus = read_data(data, bar.show)
        summary = [] if print_pairs else summarise(corpus, data)
        others = [other for other, _ in read_others(corpus, data)] if print_pairs else []
    if print_pairs:
        for each in corpus, *others:
            sys.stdout.writelines(f"{source}\t{target}\n" for source, target in each.pairs)
    else:
        show_table(summary)
