"""The bundled model, and translators that put any function of the text in its engine's place."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np

from dhaa_jax import Translator
from dhaa_jax.engines.protocol import Hypotheses, from_full_attention
from dhaa_jax.model.model import Languages
from dhaa_jax.storage.lookup import BUNDLED, find_model, open_model
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.translation.pipeline import Pipeline


@cache
def _pieces(vocabulary):
    return vocabulary.pieces()


class Writer:
    """An engine whose output is any function of its input's text.

    Given `attends`, the function from an output's word to the source word that it translates, it
    also gives attention.
    """

    name, concurrency = "stub", 1

    def __init__(self, vocabulary, write, attends=None):
        self.vocabulary, self.write, self.attends, self.seen = vocabulary, write, attends, []

    def words_of(self, ids):
        """For each id, the word that it is a piece of, without its punctuation."""
        pieces = [_pieces(self.vocabulary)[i] for i in ids]
        words = [word.strip(".,?!¿").lower() for word in self.vocabulary.decode([ids])[0].split()]
        return [words[n - 1] for n in np.cumsum([piece[0] == "▁" for piece in pieces])]

    def attention(self, source, output):
        read, written = self.words_of(source[:-1]), self.words_of(output)
        weights = np.equal.outer([*map(self.attends, written), ""], [*read, ""]).astype("f")
        return weights / np.maximum(weights.sum(1, keepdims=True), 1)

    def chunk_count(self, *_):
        return 1

    def search(self, sources, heads, options, attend=None):
        texts = self.vocabulary.decode(
            [sources.take(np.array([i])).ids.tolist() for i in range(len(sources))]
        )
        self.seen += texts
        found = [
            [
                self.vocabulary.encode([self.write(t)]).ids[:-1].tolist()
                for _ in range(options.num_hypotheses)
            ]
            for t in texts
        ]
        scores = np.full((len(texts), options.num_hypotheses), -0.1)
        attention = self.attends and [
            [self.attention(source, output) for output in outputs]
            for source, outputs in zip(sources.lists(), found, strict=True)
        ]
        full = Hypotheses(found, scores, attention, scores.copy(), np.ones(len(texts)))
        return from_full_attention(full, options, attend, 0)


@cache
def bundled_pipeline():
    return Pipeline.load("en-es")


def bundled():
    return Translator(bundled_pipeline())


def writing(write, attends=None, **changes):
    """A translator whose model gives `write(text)`. Its `seen` lists what that model was given.

    `changes` replace fields of the bundled model.
    """
    pipeline = (
        Pipeline(replace(bundled_pipeline().model, **changes))
        if changes
        else copy.copy(bundled_pipeline())
    )
    pipeline.engine = Writer(pipeline.model.vocabulary, write, attends)
    translator = Translator(pipeline)
    translator.engine, translator.seen = pipeline.engine, pipeline.engine.seen
    return translator


def pulled(write, pair="en-es", texts=(), attends=None):
    """As `writing`, for a model without word lists. Given `texts`, it has a vocabulary for them."""
    source, target = pair.split("-")
    changes = {"vocabulary": Vocabulary.train(list(texts), 2000)} if texts else {}
    changes |= dict.fromkeys(("confidence", "words", "lexicon"))
    return writing(write, attends, languages=Languages((source, target), source), **changes)


def install_stubs(tmp_path, monkeypatch, writers):
    """Install a model for each pair, whose engine calls its writer. Lists those that load."""
    (home := tmp_path / "models").mkdir()
    monkeypatch.setenv("DHAA_MODELS", str(home))
    real, loads = bundled_pipeline(), []
    for name in writers:
        (home / name).symlink_to(BUNDLED / "en-es")

    def load(folder, **_):
        loads.append((folder := find_model(folder)).name)
        if folder.name not in writers:
            return real if folder.parent == BUNDLED else Pipeline(open_model(folder))
        pair = tuple(folder.name.split("-"))
        unlearned = dict.fromkeys(("confidence", "words", "lexicon"))
        pipeline = Pipeline(replace(real.model, languages=Languages(pair, pair[0]), **unlearned))
        pipeline.engine = Writer(real.model.vocabulary, writers[folder.name])
        return pipeline

    monkeypatch.setattr(Pipeline, "load", load)
    return loads
