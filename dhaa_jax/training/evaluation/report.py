"""Evaluating a model: choosing the pairs to score, and measuring quality, time and compute."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dhaa_jax.data.batching.encoding import EncodedPairs
from dhaa_jax.data.corpus.corpus import digest
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.splits import SPLITS, read_data, split_corpus
from dhaa_jax.engines.protocol import finite_or_none
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.model.settings.model_settings import config_of
from dhaa_jax.model.settings.schema import changed
from dhaa_jax.model.spec import forward_flops
from dhaa_jax.storage.lookup import is_run
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.training.evaluation.likelihood import teacher_forced
from dhaa_jax.training.evaluation.routing import routed_heads
from dhaa_jax.training.evaluation.scores import score_text
from dhaa_jax.translation.options import Request
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.results import Translations


def pairs_to_score(
    folder: Path, model: Model, given: dict[str, Any], split: str | None, default: str = "test"
) -> tuple[str, list[Pair]]:
    """Return the name and the pairs of the split to score.

    The pairs are those stored in a run's folder, unless `given` overrides the data settings. If no
    split is named, such data is scored whole, unless it comes with a `default` split or is the
    corpus that the model was trained on.
    """
    split = "valid" if split == "validation" else split
    if split not in (None, "all", *SPLITS):
        raise DhaaError(f"--split {split}: expected one of {', '.join(SPLITS)}, all")
    run = RunFolder(folder)
    data = (run.config if is_run(folder) else config_of(model)).data
    data = changed(data, given, "options")
    if "source" not in given and (not is_run(folder) or run.info.model_only):
        raise DhaaError("this model comes without its corpus; give pairs to score with --data")
    if not given and split in (None, "valid", "test"):
        return split or default, run.held_out_pairs(split or default)
    corpus = read_data(data)
    corpus.orient(model.languages.names)
    is_training_corpus = digest(corpus.pairs) == model.provenance.corpus
    split = split or (default if is_training_corpus or default in corpus.parts else "all")
    if split == "all":
        return split, list(corpus.pairs)
    if not is_training_corpus:
        data = changed(data, {"valid": None, "test": None})
    pairs = split_corpus(corpus, data).pairs[split]
    recorded = (model.provenance.splits or {}).get(split)
    if is_training_corpus and not is_run(folder) and digest(pairs) != recorded:
        raise DhaaError(
            f"this model's {split} split cannot be rebuilt from its corpus alone, since it was "
            "trained with --valid or --test; give that file as --data, or use --split all"
        )
    return split, list(pairs)


def with_unfinished_note(report: dict[str, Any], folder: Path | None) -> dict[str, Any]:
    """The report, whose `note` now also says if its run is still training or was stopped."""
    if folder is None or (step := RunFolder(folder).unfinished_at()) is None:
        return report
    note = (
        f"The run in {folder} is unfinished, at step {step:,}, so its model may still be poor; "
        "its training command resumes it"
    )
    return report | {"note": f"{note}. {report['note']}" if "note" in report else note}


class Evaluation(NamedTuple):
    """The figures that docs/reference.md defines for `dhaa eval`, and the results by line."""

    report: dict[str, Any]
    hypotheses: list[str]
    source_lengths: np.ndarray
    mean_heads: np.ndarray
    translations: Translations


def compute_used(
    model: Model, pairs: EncodedPairs, heads: np.ndarray
) -> tuple[dict[str, Any], np.ndarray]:
    """Compute the shares of all heads and all FLOPs that the pairs use, given their heads.

    The share of heads is a mean over the attention blocks within the model's scope. The share of
    FLOPs is relative to the same model with all its heads and no router. Also return each pair's
    mean head count, which is `heads` unless routers chose.
    """
    spec, routed = model.spec, routed_heads(model, pairs)
    lengths = pairs.sources.lengths, pairs.targets.lengths
    flops = forward_flops(spec, *lengths, heads, routed)
    if routed:
        tokens = {"encoder": pairs.sources.lengths, "decoder": pairs.targets.lengths}
        by_block = [np.average(used, weights=tokens[b.stack]) for b, used in routed.items()]
    else:
        widths = (spec.block_width(block, heads) for block in spec.allocated_blocks)
        by_block = [np.average(used, weights=pairs.sources.lengths) for used in widths]
    figures = {
        "head_share": float(np.mean(by_block) / spec.heads),
        "flop_share": flops / forward_flops(spec, *lengths, spec.heads),
        "mflops_per_sentence": flops / len(pairs) / 1e6,
    }
    return figures, np.mean([*routed.values()], 0) if routed else heads


def _heads_by_line(translations: Translations, full: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each line's highest and mean head count. A line that was copied counts as `full`."""
    highest, mean = [], []
    for sentences in translations.by_line:
        heads = [result.heads for result in sentences for _ in result.source_ids] or [full]
        highest.append(max(heads))
        mean.append(sum(heads) / len(heads))
    return np.array(highest, np.int32), np.array(mean)


def evaluate(pipeline: Pipeline, pairs: list[Pair], request: Request) -> Evaluation:
    """Translate the sources, and score the result against the targets."""
    model, lines, references = pipeline.model, [s for s, _ in pairs], [t for _, t in pairs]
    started = time.perf_counter()
    translations = pipeline.run(lines, request)
    hypotheses = translations.texts()
    seconds = time.perf_counter() - started
    translations.warn()
    heads, mean_heads = _heads_by_line(translations, model.spec.heads)
    sources = model.vocabulary.encode([line.strip() for line in lines])
    encoded = EncodedPairs(sources, model.vocabulary.encode(references, target=True))
    compute, mean_heads = compute_used(model, encoded, mean_heads)
    counts = np.bincount(heads, minlength=model.spec.heads + 1)
    report = {
        "sentences": len(pairs),
        "engine": pipeline.engine.name,
        "beam": request.search.beam,
        "margin": finite_or_none(request.search.margin),
        **score_text(hypotheses, references),
        **teacher_forced(model, encoded, heads),
        "seconds": seconds,
        "tiers": {str(h): int(n) for h, n in enumerate(counts) if n or h in model.spec.tiers},
        **compute,
    }
    return Evaluation(report, hypotheses, sources.lengths, mean_heads, translations)
