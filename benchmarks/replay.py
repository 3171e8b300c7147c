"""Whether text handling leaves good translations alone, by replaying those of Firefox's models.

An engine that knows one translation for each source stands in for the model. Its vocabulary is
learned from the same lines. The count is strict: a sentence is spoiled if the user gets any other
text than the recorded one, and also if the engine is asked for any other than the source.
"""

import gzip
import unicodedata
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dhaa_jax.engines.protocol import Hypotheses, SearchOptions
from dhaa_jax.model.model import MAX_LENGTH, Languages, TextLimits
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.text.sentences import spans_to_translate
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.translation.pipeline import Pipeline

_PIECES = 4000


def _normalised(text: str) -> str:
    """The text as the normaliser in Firefox's vocabularies would give it to the model."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


class _Replay:
    """An engine that gives the recorded translations, and copies any source that has none."""

    name, concurrency = "replay", 1

    def __init__(self, vocabulary: Vocabulary, recorded: dict[str, str]) -> None:
        self._vocabulary = vocabulary
        self._recorded = {_normalised(source): text for source, text in recorded.items()}
        self.unrecorded: list[str] = []

    def chunk_count(self, characters: int, options: SearchOptions) -> int:
        return 1

    def search(
        self, sources: TokenIds, heads: np.ndarray, options: SearchOptions, *_: object
    ) -> Hypotheses:
        asked = [_normalised(text) for text in self._vocabulary.decode(sources.lists())]
        self.unrecorded += [text for text in asked if text not in self._recorded]
        written = self._vocabulary.encode([self._recorded.get(text, text) for text in asked])
        scores = np.full((len(asked), options.num_hypotheses), -0.1)
        tokens = [[ids[:-1]] for ids in written.lists()]
        return Hypotheses(tokens, scores, None, scores, np.ones(len(asked)))


def _direction(file: Path) -> dict[str, Any]:
    """Replay the lines of one file that are one sentence each, since only whole lines are known."""
    source, target = file.name.partition(".")[0].split("-")
    with gzip.open(file, "rt", encoding="utf-8") as stream:
        rows = [line.rstrip("\n").split("\t") for line in stream]
    recorded = {s.strip(): t.strip() for s, t in rows if len(spans_to_translate(s, source)) == 1}
    vocabulary = Vocabulary.train([*recorded, *recorded.values()], _PIECES)
    model = replace(
        open_model("en-es"),
        vocabulary=vocabulary,
        languages=Languages((source, target), source),
        limits=TextLimits(MAX_LENGTH, 3),
        confidence=None,
        words=None,
        lexicon=None,
    )
    pipeline = Pipeline(model)
    pipeline.engine = engine = _Replay(vocabulary, recorded)
    spoiled, flagged = [], 0
    for line, text in recorded.items():
        engine.unrecorded.clear()
        [record] = pipeline.records([line])
        flagged += bool(record["flags"])
        if record["text"] != text or engine.unrecorded:
            spoiled.append(line)
            print(file.name, line, *engine.unrecorded[:1], text, record["flags"], sep="\n  ")
    return {"lines": len(recorded), "untouched": len(recorded) - len(spoiled), "flagged": flagged}


def replay(options: Namespace) -> dict[str, Any]:
    """Replay each file `SOURCE-TARGET.tsv.gz` of a folder, and print the spoiled sentences."""
    files = sorted(Path(options.replay).glob("*-*.tsv.gz"))
    return {file.name.partition(".")[0]: _direction(file) for file in files}
