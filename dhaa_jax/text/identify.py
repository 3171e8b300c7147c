"""Identifying a text's language, with py3langid's character n-gram model.

That model takes about half a second and 100 MB to load, which happens on first use.
"""

from functools import cache
from typing import Any

from dhaa_jax.text.words import LETTERS

_CHARACTERS_READ = 2000
# The model has one label for Norwegian Bokmål, and the older code for Filipino.
_LABELS = {"nb": "no", "fil": "tl"}
# The identifier must be this sure of the target language against the source language, and give it
# this share among all languages.
_SURE_AGAINST_SOURCE, _SURE_AMONG_ALL = 0.97, 0.1


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _label(tag: str | None) -> str:
    code = (tag or "").partition("-")[0]
    return _LABELS.get(code, code)


def language_probabilities(text: str) -> dict[str, float]:
    """The probability that a text is in each language, by ISO 639 code, likeliest first."""
    return dict(_identifier().rank(text[:_CHARACTERS_READ]))


def is_in_target_language(text: str, source: str | None, target: str | None) -> bool:
    """Whether a text that should be in the language `source` is surely in `target` already.

    Both are language tags. Only letters count, so mask a text's code and markup first. If the
    identifier does not know `source`, every language but the target counts as the source.
    """
    source, target = _label(source), _label(target)
    words = LETTERS.findall(text.lower())
    if not (source and target and words) or source == target:
        return False
    chances = language_probabilities(" ".join(words))
    chance = chances.get(target, 0.0)
    rival = chances.get(source, 1 - chance)
    return chance >= max(_SURE_AMONG_ALL, _SURE_AGAINST_SOURCE * (chance + rival))
