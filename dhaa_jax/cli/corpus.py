"""`dhaa data` and `dhaa score`, which inspect a corpus and score its pairs."""

import json
import math
import sys
from itertools import islice
from typing import Annotated, Any

import typer

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import Bar, show_table

_CHUNK = 10_000


def show_data(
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
    from dhaa_jax.config.loading import load_config
    from dhaa_jax.corpus.mixture import read_others
    from dhaa_jax.corpus.splits import read_data
    from dhaa_jax.corpus.summary import summarise

    name, overrides = options.requested_settings(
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


@options.translation_flags(only=("budget", "heads"))
def score(
    model: options.ModelPath,
    data: Annotated[str, typer.Option("--data", metavar="SPEC", help=options.DATA_HELP)],
    langs: options.Langs = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
    **search: Any,
) -> None:
    """Print each pair's total and per-token log-probability, its source and its target."""
    process.tune()
    from dhaa_jax.config.schema import DataConfig, validate
    from dhaa_jax.corpus.splits import read_data
    from dhaa_jax.evaluation.likelihood import score_pairs
    from dhaa_jax.storage.lookup import open_model
    from dhaa_jax.translation.options import make_request

    opened = open_model(model)
    request = make_request(opened, **search)
    with Bar() as bar:
        reading = validate(DataConfig, options.data_settings(data, langs, encoding), "options")
        corpus = read_data(reading, bar.show)
        corpus.orient(None if langs else opened.languages.names)
        rest = iter(corpus.pairs)
        for done in range(0, len(corpus.pairs), _CHUNK):
            bar.show("scoring", done, len(corpus.pairs))
            pairs = list(islice(rest, _CHUNK))
            totals, lengths = (array.tolist() for array in score_pairs(opened, pairs, request))
            for (source, target), total, tokens in zip(pairs, totals, lengths, strict=True):
                if as_json:
                    known = None if math.isnan(total) else total
                    record: dict[str, Any] = {"log_probability": known, "tokens": tokens}
                    record |= {"source": source, "target": target}
                    print(json.dumps(record, ensure_ascii=False))
                else:
                    print(f"{total:.4f}\t{total / tokens:.4f}\t{source}\t{target}")
