"""The bundled model, and translators that put any function of the text in its engine's place."""

import copy
from functools import cache

import numpy as np

from dhaa_jax import Translator
from dhaa_jax.engines.protocol import Hypotheses
from dhaa_jax.translation.pipeline import Pipeline


class Writer:
    """An engine whose output is any function of its input's text."""

    name, concurrency = "stub", 1

    def __init__(self, vocabulary, write):
        self.vocabulary, self.write, self.seen = vocabulary, write, []

    def chunk_count(self, *_):
        return 1

    def search(self, sources, heads, options):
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
        return Hypotheses(found, np.full((len(texts), options.num_hypotheses), -0.1))


@cache
def bundled_pipeline():
    return Pipeline.load("en-es")


def bundled():
    return Translator(bundled_pipeline())


def writing(write):
    """A translator whose model gives `write(text)`. Its `seen` lists what that model was given."""
    pipeline = copy.copy(bundled_pipeline())
    pipeline.engine = Writer(pipeline.model.vocabulary, write)
    translator = Translator(pipeline)
    translator.seen = pipeline.engine.seen
    return translator
