"""The pairs that training is timed on, which are made up or drawn from a user's corpus."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from dhaa_jax.data.batching.encoding import EncodedPairs, encode_for_training, learn_vocabulary
from dhaa_jax.data.corpus.splits import read_data, sample
from dhaa_jax.model.settings.schema import AugmentConfig, Config, changed
from dhaa_jax.runtime import Progress
from dhaa_jax.text.tokens import EOS, TokenIds
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training.plan import DataPlan, StepCounts, StepInput
from dhaa_jax.training.pools import PoolMaker
from dhaa_jax.training.progress import TrainProgress

Step: TypeAlias = tuple[StepInput, StepCounts]

# A pool has this many batches, so that the last batch of each tier wastes as little as in a run.
_BATCHES = 100
_MAX_PAIRS = 1_000_000


class Sample(NamedTuple):
    """Encoded pairs, and their vocabulary or, for made-up ones, its size."""

    name: str
    vocabulary: Vocabulary | int
    pairs: EncodedPairs


def made_up(config: Config) -> Sample:
    """Pairs of a quarter of a row on average, whose pieces follow Zipf's law as a text's do."""
    rng, train, size = np.random.RandomState(0), config.train, config.data.vocab_size
    longest = min(train.row_length, config.data.max_length)
    count = _BATCHES * (train.batch_pairs or max(1, 4 * int(train.batch_tokens) // longest))
    typical = rng.lognormal(np.log(longest / 4.5), 0.45, min(count, _MAX_PAIRS))

    def side() -> TokenIds:
        lengths = np.clip(typical * rng.lognormal(0, 0.15, len(typical)), 1, longest).astype("i")
        ids = EOS + (size - EOS) ** rng.random_sample(lengths.sum())
        return TokenIds(ids.astype(np.int32), lengths)

    return Sample("made-up batches", size, EncodedPairs(side(), side()))


def from_corpus(config: Config, progress: Progress) -> Sample:
    """At most one pool of the config's first corpus, with a vocabulary learned from it."""
    corpus = read_data(config.data, progress)
    pairs = sample(corpus.pairs, config.train.pool_size, 0)
    progress("learning the vocabulary", 0, None)
    vocabulary = learn_vocabulary(pairs, config.data, config.augment.needs_slots)
    encoded = encode_for_training(pairs, vocabulary, config.data.max_length, progress=progress)
    return Sample(corpus.name, vocabulary, encoded)


def random_table(config: Config, sample: Sample) -> np.ndarray:
    """An embedding table like an untrained model's, by which the pairs can be given heads."""
    vocabulary, width = sample.vocabulary, config.model.width
    pieces = vocabulary if isinstance(vocabulary, int) else len(vocabulary)
    return np.random.default_rng(0).standard_normal((pieces, width), "f") / np.float32(width**0.5)


def walk(plan: DataPlan, config: Config, sample: Sample) -> Iterator[Step]:
    """Yield a run's steps from its start, with heads by a `random_table`."""
    at, table = TrainProgress(), random_table(config, sample)
    while at.epoch < config.train.epochs:
        if not plan.pool:
            plan.begin_pool(at, lambda: table)
        yield plan.step_input(at, config.train.elastic)
        at.step += 1
        plan.advance(at, lambda: table)


def one_pool(config: Config, sample: Sample, devices: int | None = None) -> list[Step]:
    """The steps that training would make of the sample, without augmentation."""
    config = changed(config, {"train.pool_size": len(sample.pairs), "train.epochs": 1})
    config = msgspec.structs.replace(config, augment=AugmentConfig())
    with closing(PoolMaker(config, sample.vocabulary, sample.pairs, workers=0)) as maker:
        return list(walk(DataPlan(config, maker, devices), config, sample))
