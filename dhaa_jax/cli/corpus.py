"""`dhaa data` and `dhaa score`, which inspect a corpus and score its pairs."""

import json
import math
import sys
from itertools import islice
from typing import Any

import click

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import Bar, show_table

_CHUNK = 10_000


@click.command()
@click.argument("spec", nargs=-1, required=True, help=options.CORPORA_HELP)
@options.reading_options
@options.held_out_options
@options.config_option
@options.set_option
@click.option(
    "--print", "print_pairs", is_flag=True, help="Write only the pairs: source, tab, target."
)
def show_data(
    spec: tuple[str, ...],
    config: str | None,
    settings: tuple[str, ...],
    print_pairs: bool,
    **flags: Any,
) -> None:
    """Show what is read from corpora, and how training would split and clean them."""
    from dhaa_jax.data.corpus.mixture import read_others
    from dhaa_jax.data.corpus.splits import read_data
    from dhaa_jax.data.corpus.summary import summarise
    from dhaa_jax.model.settings.loading import load_config

    name, overrides = options.requested_settings(config, settings, source=spec, **flags)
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


@click.command()
@options.model_argument
@click.option("--data", required=True, metavar="SPEC", help=options.DATA_HELP)
@options.reading_options
@options.policy_option
@options.json_option
@options.allocation_options
def score(
    model: str, data: str, langs: str | None, encoding: str | None, as_json: bool, **search: Any
) -> None:
    """Print each pair's total and per-token log-probability, its source and its target."""
    process.tune()
    from dhaa_jax.data.corpus.checks import check_corpus
    from dhaa_jax.data.corpus.readers import read_corpus
    from dhaa_jax.model.settings.schema import DataConfig, validate
    from dhaa_jax.storage.lookup import open_model
    from dhaa_jax.training.evaluation.likelihood import score_pairs
    from dhaa_jax.translation.options import make_request

    opened = open_model(model)
    request = make_request(opened, **search)
    with Bar() as bar:
        reading = validate(DataConfig, options.data_settings(data, langs, encoding), "options")
        corpus = read_corpus(data, reading.langs, reading.encoding, bar.show, keep_blank=True)
        check_corpus(corpus)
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
