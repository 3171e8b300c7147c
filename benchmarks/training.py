"""Training speed in real target tokens per second."""

import json
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Side, compare, running
from dhaa_jax.data.batching.encoding import EncodedPairs, encode_pairs, learn_vocabulary
from dhaa_jax.data.corpus.splits import read_data, split_corpus
from dhaa_jax.model.settings.loading import load_config
from dhaa_jax.model.settings.schema import Config, as_dict, override

_CANDIDATES = 768


def _with_plain_rmsprop(preset: str, settings: dict[str, Any]) -> Config:
    """Load a preset with the optimiser that the peers have too."""
    plain: dict[str, Any] = {
        "batch_pairs": None,
        "momentum": 0,
        "orthogonal": False,
        "weight_decay": 0,
    }
    plain |= {"epochs": 1000, "learning_rate": 0.001}
    return load_config(preset, {f"train.{key}": value for key, value in plain.items()} | settings)


@contextmanager
def _sample(config: Config, steps: int) -> Iterator[str]:
    """Write evenly spaced length buckets of the corpus to a folder, so that peers hardly pad."""
    train = split_corpus(read_data(config.data), config.data).pairs["train"]
    vocabulary = learn_vocabulary(train, config.data)
    pairs = encode_pairs(train, vocabulary)
    order = np.lexsort((pairs.sources.lengths, pairs.targets.lengths))
    bucket = np.cumsum(pairs.targets.lengths[order]) // int(config.train.batch_tokens)
    chosen = ((np.arange(steps) + 0.5) / steps * bucket[-1]).astype(int)

    def as_lists(part: EncodedPairs) -> list[tuple[list[int], ...]]:
        sides = (np.split(side.ids, side.starts[1:]) for side in (part.sources, part.targets))
        return [(s.tolist(), t.tolist()) for s, t in zip(*sides, strict=True)]

    with tempfile.TemporaryDirectory() as folder:
        batches = [as_lists(pairs.take(order[bucket == number])) for number in chosen]
        (Path(folder) / "batches.json").write_text(json.dumps(batches))
        (Path(folder) / "vocab.model").write_bytes(vocabulary.proto)
        yield folder


def tiny(options: Namespace) -> dict[str, Any]:
    """`tiny` with all heads, beside PyTorch and Joey NMT."""
    settings = {"data.source": options.data, "model.dtype": options.dtype}
    config = _with_plain_rmsprop("tiny", settings | {"allocation.policy": "static"})
    with _sample(config, 40) as folder:
        shared: dict[str, Any] = {"folder": folder, "config": as_dict(config)}
        sampled = override(shared["config"], {"train.sampled_softmax": _CANDIDATES})
        sides = {
            "dhaa, sampled softmax": Side("dhaa_training", folder=folder, config=sampled),
            "dhaa": Side("dhaa_training", **shared),
            "PyTorch": Side("torch_training", **shared),
        }
        if options.joey_python and options.dtype == "float32":
            sides["Joey NMT"] = Side("joey_training", options.joey_python, **shared)
        with running(sides):
            return compare(sides, options.rounds)


def beside_pytorch(
    preset: str, settings: dict[str, Any], steps: int, rounds: int
) -> dict[str, Any]:
    """A preset with all heads, beside PyTorch if that is installed."""
    config = _with_plain_rmsprop(preset, settings | {"allocation.policy": "static"})
    modules = {"dhaa": "dhaa_training"} | (
        {"PyTorch": "torch_training"} if find_spec("torch") else {}
    )
    with _sample(config, steps) as folder:
        sides = {n: Side(m, folder=folder, config=as_dict(config)) for n, m in modules.items()}
        with running(sides):
            return compare(sides, rounds)
