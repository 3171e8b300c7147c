"""Turning a study into one of a user's own corpus."""

import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dhaa_jax.data.batching.encoding import encode_pairs, learn_vocabulary
from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.mixture import training_data
from dhaa_jax.data.corpus.splits import read_data, sample
from dhaa_jax.errors import DhaaError
from dhaa_jax.experiments.study.design import Study, base_config, has_begun, load_study
from dhaa_jax.model.settings.schema import Config, dotted
from dhaa_jax.training.sizing import Sizing


def _sized(config: Config, fixed: set[str], corpus: Corpus) -> dict[str, Any]:
    """What `dhaa train` would choose for the corpus, which all the arms then share."""
    splits = training_data(corpus, config.data)
    sizing, train = Sizing(config, fixed, splits), splits.pairs["train"]
    vocabulary = learn_vocabulary(train, sizing.choose_vocabulary_size().data)
    tokens = int(sizing.choose_the_rest(vocabulary).train.batch_tokens)
    length = encode_pairs(sample(train, 10_000, 0), vocabulary).targets.lengths.mean()
    return sizing.choices | {"train.batch_pairs": max(1, round(tokens / length))}


def with_corpus(study: Study, spec: str, reading: dict[str, Any], out: Path) -> Study:
    """The study with `spec` as its only corpus, which is read with the settings in `reading`.

    An experiment on the preset `auto` is sized to the corpus, once: a study that has begun in `out`
    keeps its sizes.
    """
    begun = load_study(out / "study.yaml", {}, out) if has_begun(out) else None
    if begun and list(begun.corpora.values()) != [spec]:
        raise DhaaError(f"{out} holds a study of other data; give the same --data, or a new folder")
    corpus, experiments = None, {}
    for name, experiment in study.experiments.items():
        settings = dotted(experiment.set) | reading
        config = base_config(study, experiment.config, settings | {"data.source": spec})
        if begun and name in begun.experiments:
            settings = begun.experiments[name].set | settings
        else:
            corpus = corpus or read_data(config.data)
            if experiment.config == "auto":
                fixed = {*settings, *dotted(study.presets["auto"])}
                settings = _sized(config, fixed, corpus) | settings
        experiments[name] = replace(experiment, corpora=None, set=settings)
    languages = re.sub(r"[\W_]+", "-", "-".join((corpus and corpus.langs) or ()))[:60].strip("-")
    corpora = begun.corpora if begun else {languages or "corpus": spec}
    return replace(study, corpora=corpora, experiments=experiments)
