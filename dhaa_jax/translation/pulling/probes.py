"""Checking that a model translates at all, on a few texts whose translations are known.

A hash shows that a file arrived whole, but not that its weights were read correctly. The probes are
lists of common words from the Unicode CLDR, which has them in nearly every language, and whole
sentences in some. The bar is low: it is meant to stop nonsense, and never a weak model.
"""

from sacrebleu.metrics import CHRF

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.language_data import babel_locale
from dhaa_jax.text.languages import Langs
from dhaa_jax.translation.pipeline import Pipeline

_SENTENCES = {
    "en": ("The house is small.", "My mother drinks water every day."),
    "de": ("Das Haus ist klein.", "Meine Mutter trinkt jeden Tag Wasser."),
    "es": ("La casa es pequeña.", "Mi madre bebe agua todos los días."),
    "fr": ("La maison est petite.", "Ma mère boit de l'eau tous les jours."),
    "it": ("La casa è piccola.", "Mia madre beve acqua ogni giorno."),
    "pt": ("A casa é pequena.", "Minha mãe bebe água todos os dias."),
    "ro": ("Casa este mică.", "Mama mea bea apă în fiecare zi."),
    "ru": ("Дом маленький.", "Моя мама пьёт воду каждый день."),
}
# Short n-grams suit every script, and give credit to a word with the wrong ending.
_CHARACTER_ORDER, _PASSING_CHRF, _PASSES_NEEDED = 3, 35, 2
_LONGEST_OUTPUT = 200  # characters


def _word_lists(tag: str) -> list[str]:
    """Days, months, countries and languages in a language; nothing if the CLDR lacks it."""
    if not (locale := babel_locale(tag)):
        return []
    try:
        days, months = locale.days["stand-alone"]["wide"], locale.months["stand-alone"]["wide"]
        lists = (
            [days[day] for day in (0, 4, 6)],
            [months[month] for month in (1, 3, 10)],
            [locale.territories[code] for code in ("DE", "FR", "ES")],
            [locale.territories[code] for code in ("JP", "BR", "IT")],
            [locale.languages[code] for code in ("en", "fr", "ru")],
        )
    except KeyError:
        return []
    return [", ".join(words) for words in lists]


def _translates(source: str, output: str, reference: str) -> bool:
    """Whether an output is like its reference, and more so than like a copy of its source."""
    metric = CHRF(char_order=_CHARACTER_ORDER, beta=1, lowercase=True)
    score, as_copy = (metric.sentence_score(output, [text]).score for text in (reference, source))
    return score >= _PASSING_CHRF and score > as_copy


def check_translates(pipeline: Pipeline, languages: Langs) -> None:
    """Raise an error that quotes the model, if it writes nonsense."""
    source, target = languages
    probes = [
        *zip(_SENTENCES.get(source, ()), _SENTENCES.get(target, ()), strict=False),
        *zip(_word_lists(source), _word_lists(target), strict=False),
    ]
    texts = [text for text, _ in probes] or _word_lists(source) or _word_lists("en")
    outputs = [record["text"] for record in pipeline.records(texts, beam=1, plain=True)]
    if probes:
        passes = [_translates(s, out, r) for (s, r), out in zip(probes, outputs, strict=True)]
    else:  # With no references, the outputs must at least end, and differ from each other.
        passes = [0 < len(out) < _LONGEST_OUTPUT and outputs.count(out) == 1 for out in outputs]
    if sum(passes) < _PASSES_NEEDED:
        failed = passes.index(False)
        raise DhaaError(f'it writes nonsense: "{texts[failed]}" became "{outputs[failed][:60]}"')
