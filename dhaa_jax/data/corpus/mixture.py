"""One training set from several corpora, each with its weight."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from dhaa_jax.data.corpus.cleaning import Cleaning, cleaned
from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.pair_file import Pair, PairFile
from dhaa_jax.data.corpus.splits import (
    Part,
    Splits,
    TooFewSourcesError,
    read_checked,
    split_corpus,
    weighted_sources,
)
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.settings.schema import DataConfig

HELD_OUT = "with a held-out source"
_PUNCTUATION = re.compile(r"[\s!-/:-@\[-`{-~¡¿«»\u2010-\u205e\u3001-\u3020]+")
_GOLDEN = (5**0.5 - 1) / 2


def _match_key(source: str) -> str:
    """A source without its case, spacing and punctuation, for finding held-out sources."""
    return _PUNCTUATION.sub("", unicodedata.normalize("NFKC", source).casefold())


def read_others(first: Corpus, config: DataConfig) -> Iterator[tuple[Corpus, float]]:
    """Yield each further corpus, turned to the direction of the `first`, with its weight."""
    for spec, weight in weighted_sources(config)[1:]:
        corpus = read_checked(spec, config, first.progress)
        corpus.orient(first.langs)
        yield corpus, weight


def training_data(first: Corpus, config: DataConfig) -> Splits:
    """The `first` corpus's splits, with the others' pairs added to its training pairs.

    With cleaning or several corpora, no training source has the words of a held-out one, and no
    training pair is the reverse of one.
    """
    sources = weighted_sources(config)
    if not config.clean and [weight for _, weight in sources] == [1]:
        return split_corpus(first, config)
    splits = split_corpus(first, config, warn_of_training=False)
    held_out: dict[str, set[str]] = {}
    for source, target in chain(splits.pairs["valid"], splits.pairs["test"]):
        held_out.setdefault(_match_key(source), set()).add(_match_key(target))
    held_targets = set().union(*held_out.values()) if config.rules_version > 1 else set()

    def is_held_out(pair: Pair) -> bool:
        key = _match_key(pair[0])
        # Most pairs fail the first test, which saves making their target's key.
        is_reverse = key in held_targets and key in held_out.get(_match_key(pair[1]), ())
        return key in held_out or is_reverse

    train, parts, cleaning = PairFile(), [], Cleaning()
    for corpus, weight in chain([(first, sources[0][1])], read_others(first, config)):
        pairs = splits.pairs["train"] if corpus is first else corpus.training_part()
        if config.clean:
            first.progress("cleaning", 0, None)
            pairs = cleaned(pairs, corpus.langs or first.langs, cleaning, config.rules_version)
        before = len(train)
        for pair in pairs:
            if is_held_out(pair):
                cleaning.note(HELD_OUT, pair)
            else:
                train.append(pair)
        if len(train) == before:
            raise TooFewSourcesError(
                f"{corpus.name}: no training pair is left once faulty and held-out ones are taken "
                "out; --set data.clean=false keeps the faulty ones"
            )
        parts.append(Part(corpus.name, len(train) - before, weight))
    if all(part.weight < 1 and part.size * part.weight < 10 for part in parts):
        raise DhaaError("at these weights an epoch would see almost no pair; raise them")
    pairs_of = splits.pairs | {"train": train}
    overlap = splits.overlap | {"train and valid": 0, "train and test": 0}
    return replace(splits, pairs=pairs_of, overlap=overlap, parts=tuple(parts), cleaning=cleaning)


def times_seen(weights: np.ndarray, epochs: int) -> np.ndarray:
    """How often each pair is seen in the first `epochs`. Weight 0.5 means every other epoch."""
    # Multiples of the golden ratio give the pairs evenly spread phases, so epochs have equal sizes.
    return np.floor(epochs * weights + np.arange(len(weights)) * _GOLDEN % 1).astype(np.int64)


def epoch_members(weights: np.ndarray, epoch: int) -> np.ndarray:
    """The index of each pair, as many times as it is seen in that epoch."""
    times = times_seen(weights, epoch + 1) - times_seen(weights, epoch)
    return np.repeat(np.arange(len(weights)), times)
