"""A model in memory: everything that translating needs, and nothing of a training run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from dhaa_jax.model.spec import ModelSpec, Record
from dhaa_jax.model.weights import LoraAdapters, Weights, named_arrays, with_adapters
from dhaa_jax.text.vocabulary import Vocabulary

MAX_BEAM = 64
MAX_LENGTH = 1024
MAX_OUTPUT = 4096
LENGTH_SLACK = 10
WORD_FILTER_BYTES = 2**17  # of a Bloom filter: about 1 false positive in 400 at 50,000 words

Policy = Literal["dhaa", "static", "length", "shuffled"]
Budget = Annotated[float, Meta(gt=0, le=1)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Length = Annotated[int, Meta(ge=2, le=MAX_LENGTH)]
Beam = Annotated[int, Meta(ge=1, le=MAX_BEAM)]


class Allocation(Record, frozen=True):
    """How sentences get their heads. `budget` is the default, and `seed` that of the hashes.

    An `elastic` model was trained at every tier. Without `fast_path`, JAX masks unused heads.
    """

    policy: Policy
    budget: Budget
    elastic: bool
    seed: Seed
    fast_path: bool


class Calibration(NamedTuple):
    """What a model needs to serve any budget.

    `scale` divides V and L before their harmonic mean is taken. `quantiles` are those of the
    policy's score over training sentences, weighted by tokens.
    """

    scale: np.ndarray
    quantiles: np.ndarray


class TextLimits(Record, frozen=True):
    """A source has up to `max_length` tokens, and `length_ratio` bounds its translation's."""

    max_length: Length
    length_ratio: Annotated[float, Meta(gt=0, le=MAX_LENGTH)]

    def longest_output(self, source_length: Any) -> Any:
        """The most tokens in the translation of a source, or of each of several."""
        longest = np.ceil(self.length_ratio * source_length) + LENGTH_SLACK
        return np.minimum(longest, MAX_OUTPUT).astype(np.int32)


class Languages(Record, frozen=True):
    """The corpus's `names` for its two sides, and the source's ISO 639-1 code, where known."""

    names: tuple[str, str] | None = None
    source: str | None = None


class SearchDefaults(Record, frozen=True):
    """How the model searches unless it is asked otherwise."""

    beam: Beam = 4
    length_penalty: Annotated[float, Meta(ge=0)] = 1.0
    split_sentences: bool = True
    plain: bool = False


class Origin(Record, frozen=True):
    """Where a model, or the one that it was fine-tuned from, was imported from."""

    source: str
    revision: str | None
    licence: str | None


class Provenance(Record, frozen=True):
    """How the model was trained, which only fine-tuning and scoring on its own corpus read.

    `settings` holds dotted config keys, but none that is a path. `corpus` and `splits` are SHA-256
    fingerprints.
    """

    step: int
    settings: dict[str, Any]
    corpus: str | None = None
    splits: dict[str, str] | None = None
    origin: Origin | None = None


class SpeedPreset(Record, frozen=True):
    """Settings that `dhaa dial` measured, and that no others beat in both BLEU and speed.

    `speed` is against the model's default settings. A `margin` of None is infinite.
    """

    beam: Beam
    margin: Annotated[float, Meta(ge=0)] | None
    budget: Budget
    bleu: float
    speed: Annotated[float, Meta(gt=0)]


class Confidence(Record, frozen=True):
    """Calibrated on validation data; see `translation/confidence.py`.

    `weights` go with its features, and a sentence below `low` is flagged. The two lists hold each
    language's commonest words, in the case that they mostly have inside a sentence.
    """

    weights: tuple[float, float, float, float, float, float]
    low: float
    source_words: tuple[str, ...]
    target_words: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    """The weights are float32, however they are stored. `words` is `text/known_words.py`'s."""

    spec: ModelSpec
    allocation: Allocation
    limits: TextLimits
    languages: Languages
    search: SearchDefaults
    provenance: Provenance
    vocabulary: Vocabulary
    weights: Weights
    calibration: Calibration
    speed_presets: tuple[SpeedPreset, ...] = ()
    confidence: Confidence | None = None
    words: np.ndarray | None = None
    adapters: dict[int, LoraAdapters] = field(default_factory=dict)

    def weights_at(self, heads: int) -> Weights:
        """Those that run at a head count: `weights`, with any corrections that it was taught."""
        if heads not in self.adapters:
            return self.weights
        return with_adapters(self.spec, dict(named_arrays(self.weights)), self.adapters[heads])

    def weights_for(self, heads: np.ndarray) -> Iterator[tuple[Weights, np.ndarray]]:
        """Each set of weights that these head counts use, and the indices of those that use it."""
        sets = np.where(np.isin(heads, list(self.adapters)), heads, self.spec.heads)
        for count in np.unique(sets).tolist():
            yield self.weights_at(count), np.flatnonzero(sets == count)
