"""Translation speed: against CTranslate2 int8 on the same weights, and across our settings."""

import tempfile
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from benchmarks.harness import Side, compare, running
from benchmarks.peer import exported, fastest, held_out, scored
from dhaa_jax.corpus.pair_file import Pair
from dhaa_jax.corpus.readers import read_corpus
from dhaa_jax.engines.segments import segment
from dhaa_jax.protect.layout import plain_sentences
from dhaa_jax.storage.lookup import open_model

CORES = 1, 2
SEARCHES = {"greedy": 1, "beam 4": 4}
_EVERY = 10
_NEWS_SENTENCES = 400


def beside_peer(
    model: str, rounds: int, pairs: list[Pair], calls: list[list[str]], cores: Sequence[int] = ()
) -> dict[str, Any]:
    """Time our engine and CTranslate2, for each search and each number of cores."""
    results = {}
    with exported(model) as export:
        for label, beam in SEARCHES.items():
            sides, settings = {}, {}
            for count in cores or CORES:
                sides[f"dhaa, {count}"] = Side("dhaa_translation", cores=count, model=model)
                name = f"CTranslate2, {count}"
                settings[name] = fastest(export, count, calls, beam)
                sides[name] = Side("ctranslate2_translation", cores=count, **settings[name])
            with running(sides):
                results[label] = scored(compare(sides, rounds, calls=calls, beam=beam), pairs)
            for name, overrides in settings.items():
                results[label][name]["settings"] = {
                    k: overrides[k] for k in ("batch", "mkl", "split")
                }
    return results


def _beside_itself(
    options: Namespace, pairs: list[Pair], variants: dict[str, Any], rounds: int
) -> dict[str, Any]:
    """Time the native engine on one core against variants of that setting, for each search."""
    sides = {
        name: Side("dhaa_translation", model=options.model, **{"cores": 1} | overrides)
        for name, overrides in {"one core": {}, **variants}.items()
    }
    calls = [[source for source, _ in pairs]]
    with running(sides):
        return {
            label: scored(compare(sides, rounds, calls=calls, beam=beam), pairs)
            for label, beam in SEARCHES.items()
        }


def throughput(options: Namespace) -> dict[str, Any]:
    """Time the whole test split in one call."""
    pairs = held_out(options, "test")
    return beside_peer(options.model, options.rounds, pairs, [[source for source, _ in pairs]])


def whole_sentences(name: str, data: str) -> list[Pair]:
    """Keep the pairs whose source is one sentence that fits the model, so sides do equal work."""
    model = open_model(name)

    def whole(line: str) -> bool:
        return len(segment(model, [line], plain_sentences(model, [line])).spans) == 1

    return [pair for pair in read_corpus(data).pairs if whole(pair[0])]


def news(options: Namespace) -> dict[str, Any]:
    """Time long sentences, from a news test set."""
    pairs = whole_sentences(options.model, options.news)[:_NEWS_SENTENCES]
    return beside_peer(options.model, options.rounds, pairs, [[source for source, _ in pairs]])


def latency(options: Namespace) -> dict[str, Any]:
    """Time one sentence per call, on one core."""
    pairs = held_out(options, "test")[::_EVERY]
    return beside_peer(
        options.model, options.rounds, pairs, [[source] for source, _ in pairs], (1,)
    )


def variants(options: Namespace) -> dict[str, Any]:
    """Time cores, heads and text handling, with more rounds since the differences are small."""
    pairs = held_out(options, "test")
    # Terms that begin with the text's own words, and so are looked up, but never match.
    words = sorted({word for source, _ in pairs for word in source.split() if word.isalpha()})
    with tempfile.NamedTemporaryFile("w", suffix=".tsv", encoding="utf-8") as glossary:
        glossary.writelines(f"{words[i % len(words)]} x{i}\ty\n" for i in range(10_000))
        glossary.flush()
        settings = {
            "two cores": {"cores": 2},
            "half the heads": {"budget": 0.5},
            "text handling": {"plain": False},
            "that and 10,000 terms": {"plain": False, "glossary": glossary.name},
        }
        return _beside_itself(options, pairs, settings, 3 * options.rounds)


def kernels(options: Namespace) -> dict[str, Any]:
    """Time the fastest kernel that this processor runs against each slower one."""
    import _dhaa_native

    settings = {kernel.name: {"kernel": kernel.name} for kernel in _dhaa_native.kernels()[1:]}
    return _beside_itself(options, held_out(options, "test")[::_EVERY], settings, options.rounds)
