"""Translation speed: against CTranslate2 int8 on the same weights, and across our settings."""

import math
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import Side, running
from benchmarks.peer import compare_on_new_text, exported, fastest, held_out, one_call, scored
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.engines.segments import segment
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.translation.protect.layout import plain_sentences

SEARCHES = {"greedy": 1, "beam 4": 4}
_EVERY = 10
_TUNING_SENTENCES, _IMPORTED_SENTENCES, _SINGLE_SENTENCES = 400, 180, 400


def beside_peer(
    model: str,
    rounds: int,
    pairs: list[Pair],
    cores: Sequence[int],
    singly: bool = False,
    avx2: bool = False,
) -> dict[str, Any]:
    """Time our default path and CTranslate2, for each search and each number of cores.

    `singly` makes one call for each sentence. With `avx2`, both are held to that instruction set.
    """
    results, ours = {}, {"model": model, "kernel": "avx2" if avx2 else ""}
    # The peer is tuned on as many sentences as a round has, or fewer.
    sources = [source for source, _ in pairs[:: rounds + 1][:_TUNING_SENTENCES]]
    calls = [[source] for source in sources] if singly else [sources]
    with exported(model) as export:
        for label, beam in SEARCHES.items():
            sides, settings = {}, {}
            for count in cores:
                sides[f"dhaa, {count}"] = Side("dhaa_translation", sys.executable, count, **ours)
                name = f"CTranslate2, {count}"
                settings[name] = fastest(export | {"avx2": avx2}, count, calls, beam)
                sides[name] = Side("ctranslate2_translation", cores=count, **settings[name])
            results[label] = compare_on_new_text(sides, rounds, pairs, singly, beam=beam)
            for name, overrides in settings.items():
                results[label][name]["settings"] = {
                    k: overrides[k] for k in ("batch", "mkl", "split")
                }
    return results


def _beside_itself(
    model: str, pairs: list[Pair], variants: dict[str, Any], rounds: int
) -> dict[str, Any]:
    """Time the default on one core against variants of it, for each search."""
    sides = {
        name: Side("dhaa_translation", model=model, **{"cores": 1} | overrides)
        for name, overrides in {"default": {}, **variants}.items()
    }
    return {
        label: compare_on_new_text(sides, rounds, pairs, beam=beam)
        for label, beam in SEARCHES.items()
    }


def throughput(options: Namespace) -> dict[str, Any]:
    """Time short sentences, from the test split."""
    return beside_peer(options.model, options.rounds, held_out(options, "test"), (1,))


def whole_sentences(name: str, data: str) -> list[Pair]:
    """Keep the pairs whose source is one sentence that fits the model, so sides do equal work."""
    model = open_model(name)

    def whole(line: str) -> bool:
        return len(segment(model, [line], plain_sentences(model, [line]))[0]) == 1

    return [pair for pair in read_corpus(data).pairs if whole(pair[0])]


def news(options: Namespace) -> dict[str, Any]:
    """Time long sentences, from a news test set."""
    pairs = whole_sentences(options.model, options.news)
    return beside_peer(options.model, options.rounds, pairs, options.cores)


def avx2(options: Namespace) -> dict[str, Any]:
    """Time half of the news with both engines held to AVX2, on one core."""
    pairs = whole_sentences(options.model, options.news)[::2]
    return beside_peer(options.model, options.rounds, pairs, (1,), avx2=True)


def imported(options: Namespace) -> dict[str, Any]:
    """Time each imported model on news, on one core."""
    return {
        Path(model).name: beside_peer(
            model, options.rounds, whole_sentences(model, data)[:_IMPORTED_SENTENCES], (1,)
        )
        for model, data in options.imported
    }


def _beside_exact_search(model: str, pairs: list[Pair]) -> dict[str, Any]:
    """Translate once by default, and once with the whole output layer and no margin."""
    sides = {
        "exact": Side("dhaa_translation", cores=1, model=model, sketched=False, margin=math.inf),
        "default": Side("dhaa_translation", cores=1, model=model),
    }
    calls, results = one_call(pairs), {}
    with running(sides):
        for label, beam in SEARCHES.items():
            runs = {name: side.run(calls=calls, beam=beam) for name, side in sides.items()}
            results[label] = scored(runs, pairs)
    return results


def search(options: Namespace) -> dict[str, Any]:
    """Measure the BLEU that the default search gives up, on a whole news test set."""
    return _beside_exact_search(options.model, whole_sentences(options.model, options.news))


def imported_search(options: Namespace) -> dict[str, Any]:
    """Measure the same for the first imported model, on every tenth sentence."""
    model, data = options.imported[0]
    return _beside_exact_search(model, whole_sentences(model, data)[::_EVERY])


def latency(options: Namespace) -> dict[str, Any]:
    """Time one sentence per call, on one core."""
    pairs = held_out(options, "test")
    pairs = pairs[:: math.ceil(len(pairs) / _SINGLE_SENTENCES)]
    return beside_peer(options.model, options.rounds, pairs, (1,), singly=True)


def variants(options: Namespace) -> dict[str, Any]:
    """Time fewer heads and other text handling on news. Small differences need more rounds."""
    pairs = whole_sentences(options.model, options.news)
    # Terms that begin with the text's own words, and so are looked up, but never match.
    words = sorted({word for source, _ in pairs for word in source.split() if word.isalpha()})
    with tempfile.NamedTemporaryFile("w", suffix=".tsv", encoding="utf-8") as glossary:
        glossary.writelines(f"{words[i % len(words)]} x{i}\ty\n" for i in range(10_000))
        glossary.flush()
        settings = {
            "`--budget 0.5`": {"budget": 0.5},
            "`--plain`": {"plain": True},
            "a glossary of 10,000 terms": {"glossary": glossary.name},
        }
        return _beside_itself(options.model, pairs, settings, 2 * options.rounds)


def kernels(options: Namespace) -> dict[str, Any]:
    """Time the fastest kernel that this processor runs against each slower one."""
    import _dhaa_native

    settings = {kernel.name: {"kernel": kernel.name} for kernel in _dhaa_native.kernels()[1:]}
    return _beside_itself(options.model, held_out(options, "test")[::2], settings, options.rounds)
