"""Identifying a text's language, with py3langid's character n-gram model.

That model takes about half a second and 100 MB to load, which happens on first use.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

_CHARACTERS_READ = 2000
# The model has one label for Norwegian Bokmål, and the older code for Filipino.
_LABELS = {"nb": "no", "fil": "tl"}


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def language_probabilities(text: str, languages: Sequence[str] | None = None) -> dict[str, float]:
    """The probability that a text is in each language, by ISO 639 code, likeliest first.

    Given `languages`, the probabilities are those of a choice among them alone. One that the
    identifier does not know gets 0.
    """
    ranked: dict[str, float] = dict(_identifier().rank(text[:_CHARACTERS_READ]))
    if languages is None:
        return ranked
    chosen = {code: ranked.get(_LABELS.get(code, code), 0.0) for code in languages}
    total = sum(chosen.values()) or 1.0
    return {code: chosen[code] / total for code in sorted(chosen, key=lambda c: -chosen[c])}
