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
_SENTENCES, _TUNING_SENTENCES = 1200, 200


def bergamot(options: Namespace) -> dict[str, Any]:
    """Time greedy search on news, on one core. All engines read the same int8 weights."""
    python, folder = options.bergamot[0], Path(options.bergamot[1]).resolve()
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
            f"Bergamot, with its shortlist and batches of {_BATCH_PIECES[best]:,} pieces": (
                candidates[best]
            ),
            "Bergamot, with Firefox's settings": side(**files),
            "fxtranslate, with its shortlist": Side(
                "fxtranslate_translation", cores=1, **with_shortlist
            ),
        }
        return compare_on_new_text(sides, options.rounds, pairs, beam=1)
