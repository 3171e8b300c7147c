"""A model in memory: everything that translating needs, and nothing of a training run."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self, cast

import numpy as np
from msgspec import Meta

from dhaa_jax.algorithm.policies import is_user_policy
from dhaa_jax.model.spec import ModelSpec, Record
from dhaa_jax.model.weights import Adapters, Weights, named_arrays, widened, with_adapters
from dhaa_jax.text.vocabulary import Vocabulary

MAX_BEAM = 64
MAX_LENGTH = 1024
MAX_OUTPUT = 4096
LENGTH_SLACK = 10
WORD_FILTER_BYTES = 2**17  # a Bloom filter, with about 1 false positive in 400 at 50,000 words
LEXICON_BYTES = 2**19  # the same, at 200,000 entries

ROUTED_POLICIES = "routed", "random_router"
POLICIES = "dhaa", "static", "length", "shuffled", *ROUTED_POLICIES
Budget = Annotated[float, Meta(gt=0, le=1)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Length = Annotated[int, Meta(ge=2, le=MAX_LENGTH)]
Beam = Annotated[int, Meta(ge=1, le=MAX_BEAM)]


def checked_policy(name: Any) -> str:
    """Return the name of a built-in policy or of a user's, and refuse anything else."""
    if name not in POLICIES and not is_user_policy(name):
        raise ValueError(f"expected one of {', '.join(map(repr, POLICIES))}, or MODULE:FUNCTION")
    return str(name)


class Allocation(Record, frozen=True):
    """How attention heads are allocated to sentences.

    `budget` is the default share of heads, and `seed` seeds the hash that the `length` and
    `shuffled` policies use. An `elastic` model was trained or pruned for every tier. Without
    `fast_path`, JAX computes all heads and masks the unused ones. In a routed model each token
    chooses among all the heads, so `budget` is 1, and the router's budgets are in the spec.
    """

    policy: str
    budget: Budget
    elastic: bool
    seed: Seed
    fast_path: bool

    def __post_init__(self) -> None:
        checked_policy(self.policy)


class Calibration(NamedTuple):
    """The statistics from which the tier thresholds of any budget are derived.

    `scale` divides the variance V and length L before their harmonic mean is taken. `quantiles` are
    the quantiles of the policy's score over training sentences, weighted by tokens.
    """

    scale: np.ndarray
    quantiles: np.ndarray


class TextLimits(Record, frozen=True):
    """The most tokens in a source, and the largest ratio of target to source length."""

    max_length: Length
    length_ratio: Annotated[float, Meta(gt=0, le=MAX_LENGTH)]

    def longest_output(self, source_length: Any) -> Any:
        """The maximum output length in tokens, for a source length or an array of them."""
        longest = np.ceil(self.length_ratio * source_length) + LENGTH_SLACK
        return np.minimum(longest, MAX_OUTPUT).astype(np.int32)


class Languages(Record, frozen=True):
    """The corpus's `names` for its two sides, and the source's ISO 639-1 code, where known."""

    names: tuple[str, str] | None = None
    source: str | None = None


class SearchDefaults(Record, frozen=True):
    """A model's default search options: the `search` section of model.json and of a config."""

    beam: Beam = 4
    length_penalty: Annotated[float, Meta(ge=0)] = 1.0
    split_sentences: bool = True
    plain: bool = False


class Origin(Record, frozen=True):
    """The pretrained model that this model, or an ancestor of it, took weights from."""

    source: str
    revision: str | None
    licence: str | None


class Provenance(Record, frozen=True):
    """How the model was trained, for fine-tuning it and for scoring it on its training corpus.

    `settings` holds dotted config keys, but none that is a path. `corpus` and `splits` are SHA-256
    fingerprints. `origin` is the source of an imported model, and `warm_start` that of the
    embeddings alone.
    """

    step: int
    settings: dict[str, Any]
    corpus: str | None = None
    splits: dict[str, str] | None = None
    origin: Origin | None = None
    warm_start: Origin | None = None


class SpeedPreset(Record, frozen=True):
    """Search settings on the Pareto front of BLEU and speed, as `dhaa dial` measured them.

    `speed` is relative to the model's default settings. A `margin` of None is infinite, and
    `recombine` is the number of last tokens by which the search merges hypotheses, or 0.
    """

    beam: Beam
    margin: Annotated[float, Meta(ge=0)] | None
    budget: Budget
    bleu: float
    speed: Annotated[float, Meta(gt=0)]
    recombine: Annotated[int, Meta(ge=0, le=16)] = 0


class Confidence(Record, frozen=True):
    """The quality estimator's parameters, fitted on validation data.

    There is one of `weights` for each feature, and a sentence that scores below `low` is flagged.
    The word lists hold each language's commonest words, in their usual case within a sentence.
    """

    weights: Annotated[tuple[float, ...], Meta(min_length=6, max_length=12)]
    low: float
    source_words: tuple[str, ...]
    target_words: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    """A translation model. Its `weights` are float32, however they are stored.

    `words` and `lexicon` are the Bloom filters of `aids/lexicon.py`, about its training corpus.
    `adapters` holds, by head count, what `dhaa dial` fitted for the lower tiers of a pruned model.
    """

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
    lexicon: np.ndarray | None = None
    adapters: dict[int, Adapters] = field(default_factory=dict)

    @property
    def stored_weights(self) -> Weights:
        """The weights with no conversion, so their matrices may be float16 or an `Int8Matrix`."""
        return self.weights

    def changed(self, **fields: Any) -> Self:
        """Like `dataclasses.replace`, but the weights stay in the form in which they are stored."""
        return replace(self, **{"weights": self.stored_weights, **fields})

    def stored_weights_at(self, heads: int) -> Weights:
        """The `stored_weights` to use at a head count, with that count's adapters applied."""
        arrays = dict(named_arrays(self.stored_weights))
        return with_adapters(self.spec, arrays, self.adapters.get(heads, {}))

    def weights_at(self, heads: int) -> Weights:
        """The float32 weights to use at a head count, with that count's adapters applied."""
        if heads not in self.adapters:
            return self.weights
        arrays = dict(named_arrays(self.weights))
        return widened(self.spec, with_adapters(self.spec, arrays, self.adapters[heads]))

    def weights_for(self, heads: np.ndarray) -> Iterator[tuple[Weights, np.ndarray]]:
        """Group sentences by the weights that their head counts use; yield weights and indices."""
        sets = np.where(np.isin(heads, list(self.adapters)), heads, self.spec.heads)
        for count in np.unique(sets).tolist():
            yield self.weights_at(count), np.flatnonzero(sets == count)


class LazyModel(Model):
    """A model from a file, whose matrices are widened to float32 only once `weights` is read.

    The native engine reads `stored_weights`, which saves it most of its start-up time and memory.
    """

    @property
    def weights(self) -> Weights:
        """The weights in float32."""
        return self._widened

    @weights.setter
    def weights(self, stored: Weights) -> None:
        vars(self)["_stored"] = stored  # The dataclass is frozen.

    @cached_property
    def _widened(self) -> Weights:
        return widened(self.spec, self.stored_weights)

    @property
    def stored_weights(self) -> Weights:
        """See `Model.stored_weights`."""
        return cast(Weights, vars(self)["_stored"])
