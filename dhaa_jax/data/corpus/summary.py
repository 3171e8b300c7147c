"""A summary of a corpus, for a person to check before training."""

import numpy as np

from dhaa_jax.data.corpus.cleaning import Cleaning, cleaned
from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.mixture import training_data
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.readers import DEMO
from dhaa_jax.data.corpus.splits import Splits, TooFewSourcesError, source_keys
from dhaa_jax.model.settings.schema import DataConfig

_SAMPLES = 4
_SAMPLE_WIDTH = 100


def _shown(label: str, pair: Pair) -> list[tuple[str, str]]:
    source, target = (t if len(t) <= _SAMPLE_WIDTH else f"{t[:_SAMPLE_WIDTH]}…" for t in pair)
    return [(label, source), ("", target)]


def describe_training_data(corpus: Corpus, splits: Splits, encoded: int) -> list[str]:
    """What a run says of its data as it starts. `encoded` pairs are short enough to train on."""
    name = "the built-in synthetic corpus" if corpus.name == DEMO else corpus.name
    direction = " ({} to {})".format(*corpus.langs) if corpus.langs else ""
    lines = [f"Data: {name}{direction}"]
    if splits.is_mixture:
        lines += [f"  {part}" for part in splits.parts]
    if splits.cleaning:
        lines.append(f"Cleaning: {splits.cleaning}")
    valid, test = (len(splits.pairs[split]) for split in ("valid", "test"))
    return [*lines, f"Pairs: {encoded:,} training, {valid:,} validation, {test:,} test"]


def summarise(corpus: Corpus, config: DataConfig) -> list[tuple[str, str]]:
    """Labelled lines on the first corpus, on the splits and their cleaning, and some samples."""
    pairs = corpus.pairs
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in corpus.dropped.items())
    repeated_sources = len(pairs) - len(np.unique(source_keys(pairs)))
    repeated = len(pairs) - len(np.unique(np.fromiter(map(hash, pairs), np.int64)))
    lines = [
        ("read", corpus.name),
        ("direction", " to ".join(corpus.langs or ("unnamed source", "unnamed target"))),
        ("pairs kept", f"{len(pairs):,}"),
        ("dropped", dropped or "0"),
        ("duplicates", f"{repeated:,} repeat a pair, {repeated_sources:,} repeat a source"),
    ]
    for side, name in enumerate(("source", "target")):
        lengths = np.fromiter((len(pair[side]) for pair in pairs), int)
        lengths = np.percentile(lengths, (0, 50, 99, 100))
        spread = "least {:,.0f}, median {:,.0f}, 99th percentile {:,.0f}, most {:,.0f}"
        lines.append((f"{name} length", f"{spread.format(*lengths)} characters"))
    cleaning = Cleaning()
    try:
        splits = training_data(corpus, config)
    except TooFewSourcesError as error:
        lines.append(("splits", str(error)))
        cleaned(pairs, corpus.langs, cleaning, config.rules_version)
    else:
        sizes = (f"{len(part):,} {name}" for name, part in splits.pairs.items())
        shared = (f"{count:,} in {names}" for names, count in splits.overlap.items())
        lines += [("splits", ", ".join(sizes)), ("overlap", f"sources: {', '.join(shared)}")]
        if splits.is_mixture:
            lines += [("training", str(part)) for part in splits.parts]
        cleaning = splits.cleaning
        if not config.clean:
            cleaned(splits.pairs["train"], corpus.langs, cleaning, config.rules_version)
    off = "" if config.clean else " (off; see data.clean)"
    lines.append(("cleaning", f"{cleaning or 'nothing to do'}{off}"))
    for rule, pair in cleaning.examples.items():
        lines += _shown(rule, pair)
    for index in np.unique(np.linspace(0, len(pairs) - 1, _SAMPLES).astype(int)):
        lines += _shown(f"pair {index + 1:,}", pairs[index])
    return lines
