"""What a warm start gains over a cold one, on corpora of several sizes and in another script."""

import tempfile
from argparse import Namespace
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.time_to_quality import STARTS, train_on_one_core
from dhaa_jax import Translator
from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.training.evaluation.scores import score_text

# The number of pairs, and the flags that set the length of their runs.
_MULTI30K_RUNS = {2000: [], 7000: ["--minutes", "1"], 29_000: ["--minutes", "2"]}
_OTHER_SCRIPT_FLAGS = ["--minutes", "1", "--set", "data.held_out_share=0.1"]


def _warm_and_cold(data: str, flags: list[str], valid: str | None = None) -> dict[str, Any]:
    """Train with each start. A run's `bleu` is on its held-out pairs, and `common` on `valid`."""
    results = {}
    for name, start in STARTS.items():
        with tempfile.TemporaryDirectory() as folder:
            results[name] = train_on_one_core(Path(folder), "--data", data, *flags, *start)
            if valid:
                sources, references = map(list, zip(*read_corpus(valid).pairs, strict=True))
                found = Translator.load(folder).translate(sources, beam=1, plain=True)
                results[name]["common"] = score_text(found, references)["bleu"]
    return results


def warm_start(options: Namespace) -> dict[str, Any]:
    """Train on the first pairs of Multi30k, and on `--other-script` if it is given."""
    (train, valid), results = options.multi30k, {}
    with tempfile.TemporaryDirectory() as folder:
        for size, flags in _MULTI30K_RUNS.items():
            pairs, file = islice(read_corpus(train).pairs, size), Path(folder, "pairs.tsv")
            file.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
            results[f"Multi30k, {size:,} pairs"] = _warm_and_cold(str(file), flags, valid)
    if options.other_script:
        results["another script"] = _warm_and_cold(options.other_script, _OTHER_SCRIPT_FLAGS)
    return results
