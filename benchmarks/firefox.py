"""Speed beside two other engines for Firefox's models: Bergamot, Firefox's own, and fxtranslate."""

import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from benchmarks.engine import whole_sentences
from benchmarks.firefox_model import MODEL, SHORTLIST, VOCABULARY, run_dhaa
from benchmarks.harness import Side, fastest_of
from benchmarks.peer import compare_on_new_text

_BATCH_PIECES = 256, 512, 1024, 2048
_SENTENCES, _TUNING_SENTENCES = 900, 150


def _beside_peers(options: Namespace, python: str, folder: Path) -> dict[str, Any]:
    files = {"model": str(folder / MODEL), "vocabulary": str(folder / VOCABULARY)}
    with_shortlist = files | {"shortlist": str(folder / SHORTLIST)}

    def side(**settings: Any) -> Side:
        return Side("bergamot_translation", python, cores=1, **settings)

    with tempfile.TemporaryDirectory() as scratch:
        run_dhaa("import", folder, "--out", imported := f"{scratch}/imported")
        pairs = whole_sentences(imported, options.news)[:_SENTENCES]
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
    python, folder = options.bergamot
    models = sorted(Path(folder).resolve().iterdir())
    return {model.name: _beside_peers(options, python, model) for model in models}
