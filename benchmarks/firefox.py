"""Speed beside two other engines for Firefox's models: Bergamot, Firefox's own, and fxtranslate."""

import tempfile
from argparse import Namespace
from itertools import compress
from pathlib import Path
from typing import Any

from benchmarks.engine import whole_sentences
from benchmarks.firefox_model import MODEL, SHORTLIST, VOCABULARY, run_dhaa
from benchmarks.harness import Side, fastest_of
from benchmarks.peer import compare_on_new_text
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.translation.translator import Translator

_BATCH_PIECES = 256, 512, 1024, 2048
_SENTENCES, _TUNING_SENTENCES = 900, 150
_FAILURES = frozenset({"number", "symbol", "loop", "repaired", "untranslated"})


def _needing_no_retry(model: str, pairs: list[Pair]) -> list[Pair]:
    """The pairs whose first translation passes the checks, as nearly all of a real model's do."""
    translator, sources = Translator.load(model), [source for source, _ in pairs]
    found = zip(translator.records(sources), translator.translate(sources, plain=True), strict=True)
    passed = (r["text"] == first and _FAILURES.isdisjoint(r["flags"]) for r, first in found)
    return list(compress(pairs, passed))


def _beside_peers(options: Namespace, imported: str, pairs: list[Pair]) -> dict[str, Any]:
    python, folder = options.bergamot[0], Path(options.bergamot[1]).resolve()
    files = {"model": str(folder / MODEL), "vocabulary": str(folder / VOCABULARY)}
    with_shortlist = files | {"shortlist": str(folder / SHORTLIST)}

    def side(**settings: Any) -> Side:
        return Side("bergamot_translation", python, cores=1, **settings)

    candidates = [side(**with_shortlist, batch=pieces) for pieces in _BATCH_PIECES]
    best = fastest_of(candidates, [[source for source, _ in pairs[:_TUNING_SENTENCES]]], beam=1)
    sides = {
        "dhaa": Side("dhaa_translation", cores=1, model=imported),
        "dhaa --plain": Side("dhaa_translation", cores=1, model=imported, plain=True),
        "Bergamot, at its fastest": candidates[best],
        "Bergamot, with Firefox's settings": side(**files),
        "fxtranslate, with its shortlist": Side(
            "fxtranslate_translation", cores=1, **with_shortlist
        ),
    }
    results = compare_on_new_text(sides, options.rounds, pairs, beam=1)
    results["Bergamot, at its fastest"]["settings"] = {"batch": _BATCH_PIECES[best]}
    return results


def bergamot(options: Namespace) -> dict[str, Any]:
    """Time greedy search on news, on one core. All engines read the same int8 weights."""
    with tempfile.TemporaryDirectory() as scratch:
        run_dhaa("import", options.bergamot[1], "--out", imported := f"{scratch}/imported")
        pairs = whole_sentences(imported, options.news)
        texts = {"no retry needed": _needing_no_retry(imported, pairs), "all": pairs}
        return {
            name: _beside_peers(options, imported, chosen[:_SENTENCES])
            for name, chosen in texts.items()
        }
