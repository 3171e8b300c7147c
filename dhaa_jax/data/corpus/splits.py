"""Training, validation and test sets in which no source sentence is on two sides."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dhaa_jax.data.corpus.checks import check_corpus
from dhaa_jax.data.corpus.cleaning import Cleaning
from dhaa_jax.data.corpus.corpus import Corpus, digest
from dhaa_jax.data.corpus.pair_file import Pair, PairFile, pairs_at
from dhaa_jax.data.corpus.readers import DEMO, files_of, read_corpus
from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.model.settings.schema import DataConfig
from dhaa_jax.runtime import Progress, silent

SPLITS = ("train", "valid", "test")
MAX_WEIGHT = 100
_WEIGHTED = re.compile(r"(.+)@(-?(?:\d+\.?\d*|\.\d+))", re.DOTALL)


class TooFewSourcesError(DhaaError):
    """The corpus was read well, but is too small to split."""


def source_keys(pairs: Sequence[Pair], seed: int = 0, side: int = 0) -> np.ndarray:
    """A seeded 64-bit hash of each source, which ignores case, spacing and Unicode form.

    With `side` 1, the targets are hashed in the same way.
    """

    def key(text: str) -> int:
        folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
        return int.from_bytes(hashlib.blake2b(f"{seed} {folded}".encode(), digest_size=8).digest())

    return np.fromiter((key(pair[side]) for pair in pairs), np.uint64, len(pairs))


def _has_reverse(keys: Sequence[np.ndarray], among: Sequence[np.ndarray]) -> np.ndarray:
    """Mark the pairs whose reverse is `among` other pairs. Both are [source keys, target keys]."""
    # A pair's key is 3 * source + target, which differs from the key of its reverse.
    return np.isin(3 * keys[1] + keys[0], 3 * among[0] + among[1])


def _groups(distinct: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Number the `distinct` sources in the order of their hashes, as groups that share a split.

    A source is a group of its own, unless it is linked to others by a pair and its reverse.
    """
    both_ways = _has_reverse((sources, targets), (sources, targets)) & (sources != targets)
    if not both_ways.any():
        return np.arange(len(distinct))
    from scipy.sparse import coo_array, csgraph  # slow to import

    ends = tuple(np.searchsorted(distinct, side[both_ways]) for side in (sources, targets))
    links = coo_array((np.ones(len(ends[0]), bool), ends), (len(distinct), len(distinct)))
    count, group = csgraph.connected_components(links, directed=False)
    keys = np.zeros(count, np.uint64)
    np.bitwise_xor.at(keys, group, distinct)
    return np.argsort(np.argsort(keys))[group]


def _first_groups(groups: np.ndarray, size: int) -> np.ndarray:
    """Mark the sources of the first whole groups that hold at most `size` sources together.

    A group that is too large by itself is skipped, but at least one group is taken.
    """
    sizes = np.bincount(groups)
    sizes[sizes > max(size, sizes[sizes > 0].min(initial=len(groups)))] = 0
    before = np.cumsum(sizes) - sizes
    return ((sizes > 0) & ((before == 0) | (before + sizes <= size)))[groups]


class Part(NamedTuple):
    """One corpus's consecutive share of the training pairs."""

    name: str
    size: int
    weight: float

    def __str__(self) -> str:
        return f"{self.size:,} pairs at weight {self.weight:g} from {self.name}"


@dataclass(frozen=True)
class Splits:
    """The pairs of each split, and how many sources each two splits share."""

    pairs: dict[str, Sequence[Pair]]
    overlap: dict[str, int]
    parts: tuple[Part, ...] = ()
    cleaning: Cleaning = field(default_factory=Cleaning)

    @property
    def weights(self) -> np.ndarray | None:
        """The weight of each training pair, or None if all weights are 1."""
        if all(part.weight == 1 for part in self.parts):
            return None
        return np.repeat([part.weight for part in self.parts], [part.size for part in self.parts])

    @property
    def is_mixture(self) -> bool:
        """Whether there are several corpora, or a weight."""
        return [part.weight for part in self.parts] not in ([], [1])

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """A digest of each split. The training split's digest also covers its weights."""
        weights = []
        if self.weights is not None:
            weights = [(str(part.size), str(part.weight)) for part in self.parts]
        return {
            name: digest(chain(pairs, weights if name == "train" else ()))
            for name, pairs in self.pairs.items()
        }


def sample(pairs: Sequence[Pair], count: int | None, seed: int) -> Sequence[Pair]:
    """A seeded random sample of at most `count` pairs, in their original order."""
    if count is None or count >= len(pairs):
        return pairs
    return PairFile(pairs_at(pairs, np.random.RandomState(seed).permutation(len(pairs))[:count]))


def read_checked(spec: str, config: DataConfig, progress: Progress = silent) -> Corpus:
    """Read a corpus, and warn if a user's files are not what they say."""
    corpus = read_corpus(spec, config.langs, config.encoding, progress)
    if files_of(spec):
        check_corpus(corpus)
    return corpus


def read_data(config: DataConfig, progress: Progress = silent) -> Corpus:
    """The first corpus that a config names, which is the one that held-out pairs come from."""
    return read_checked(weighted_sources(config)[0][0], config, progress)


def _overlap(keys: dict[str, list[np.ndarray]], warn_of_training: bool) -> dict[str, int]:
    """Count the sources that each two splits share, from the keys of their two sides, and warn."""
    overlap, faults = {}, []
    for one, other in combinations(SPLITS, 2):
        is_shared = np.isin(keys[other][0], keys[one][0]) | _has_reverse(keys[other], keys[one])
        overlap[f"{one} and {other}"] = count = len(np.unique(keys[other][0][is_shared]))
        if count and (warn_of_training or one != "train"):
            faults.append(f"{one} and {other} share {count:,}")
    if faults:
        warn(f"sources in two splits will flatter the scores: {'; '.join(faults)}")
    return overlap


def split_corpus(corpus: Corpus, config: DataConfig, warn_of_training: bool = True) -> Splits:
    """Take supplied sets as they are, and hold the others out of the training pairs.

    Sources are held out in the order of their hashes, so the choice does not depend on the
    file's order. A pair and its reverse share a split, and a held-out source keeps its first
    translation only. With folds, the fold is the test set. Sources that two splits share get a
    warning, but a caller that removes them from training turns off `warn_of_training`.
    """
    corpus.progress("splitting", 0, None)
    pairs: dict[str, Sequence[Pair]] = {
        name: corpus.pairs[part] for name, part in corpus.parts.items() if name != "train"
    }
    for name, spec in (("valid", config.valid), ("test", config.test)):
        if spec:
            supplied = read_checked(spec, config)
            supplied.orient(corpus.langs)
            pairs[name] = supplied.pairs
    seed = config.split_seed
    pool = sample(corpus.training_part(), config.sample, seed)
    sources = source_keys(pool, seed)
    # The first version of the rules took no notice of a pair's reverse.
    targets = source_keys(pool, seed, 1) if config.rules_version > 1 else sources
    distinct, first, rank = np.unique(sources, return_index=True, return_inverse=True)
    groups = _groups(distinct, sources, targets)
    size = min(config.held_out, max(1, round(config.held_out_share * len(first))))
    free = np.arange(len(first))
    for name in ("test", "valid"):
        if name == "test" and config.folds:
            is_held = groups % config.folds == config.fold
        elif not pairs.get(name):
            is_held = _first_groups(groups[free], size)
        else:
            continue
        pairs[name] = list(pairs_at(pool, first[free[is_held]]))
        free = free[~is_held]
    kept = np.flatnonzero(np.isin(rank, free))
    pairs["train"] = PairFile(pairs_at(pool, kept))
    if not all(pairs.values()):
        raise TooFewSourcesError(
            f"{corpus.name}: {len(first)} distinct training sources are too few to train on "
            "and to hold some out; add pairs, or supply --valid and --test"
        )

    keys = {n: [source_keys(pairs[n], seed, side) for side in (0, 1)] for n in ("valid", "test")}
    keys["train"] = [sources[kept], targets[kept]]
    overlap = _overlap(keys, warn_of_training)
    held_out = {name: list(pairs[name]) for name in ("valid", "test")}
    return Splits({"train": pairs["train"], **held_out}, overlap)


def _weighted(spec: str) -> tuple[str, float]:
    found = _WEIGHTED.fullmatch(spec)
    if not found or Path(spec).expanduser().exists():
        return spec, 1.0
    if not 0 < float(found[2]) <= MAX_WEIGHT:
        raise DhaaError(f"{spec}: a corpus's weight must be above 0, and at most {MAX_WEIGHT}")
    return found[1], float(found[2])


def weighted_sources(config: DataConfig) -> list[tuple[str, float]]:
    """Each corpus's specification, and how many times an epoch sees each of its pairs."""
    source = config.source or DEMO
    return [_weighted(spec) for spec in ([source] if isinstance(source, str) else source)]


def data_stamp(config: DataConfig, *more: bytes) -> str | None:
    """A digest of the settings, of each file's size and time, and of `more`, without reading data.

    There is none if a file is missing, or is a pipe.
    """
    specs = [*(spec for spec, _ in weighted_sources(config)), config.valid, config.test]
    files = [file for spec in specs if spec for file in files_of(spec)]
    if not all(file.is_file() for file in files):
        return None
    stats = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(b"".join([repr((config, stats)).encode(), *more])).hexdigest()
