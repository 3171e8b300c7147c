"""Finding the names that a small model would garble, so that it gets slots for them.

This is only for a model that was trained with slots for names, whose word lists say what it knows.
"""

import re

from dhaa_jax.text import language_data
from dhaa_jax.text.sentences import Span
from dhaa_jax.text.words import LETTERS
from dhaa_jax.translation.aids.capitals import is_ordinary_word, is_shouting
from dhaa_jax.translation.aids.knowledge import WordKnowledge
from dhaa_jax.translation.aids.lexicon import Fact

_CAPITAL = "[A-ZÀ-ÞΑ-ΩЀ-ЯĆČĐĞİŁŘŚŞŠŹŻŽ]"
_AFTER_CAPITAL = r"(?<![\w'’].)(?:\.(?:[A-Z]\.)+|[\w\xad\u0300-\u036f]*(?:['’](?![sS]\b)\w+)*)"
# Initials, as in "U.S.", or a word that begins with a capital, without any "'s".
CAPITALISED = re.compile(_CAPITAL + _AFTER_CAPITAL)
# A run is several such words together. An acronym, or a word such as Monday, never joins a run.
_ALONE = "|".join([*language_data.ALWAYS_CAPITALISED, "[A-Z]{2,}", r"[A-Z]\.[A-Z]"])
_JOINING = rf"(?<!(?=(?:{_ALONE})\b).){_AFTER_CAPITAL}"
_AFTER_TITLE = "|".join(
    rf"(?<=\b{title})" for title in ("[A-Z]", *language_data.ABBREVIATED_TITLES)
)
_GAP = rf"(?:[ \xa0-]|(?=\.)(?:{_AFTER_TITLE})\. )"
# Starting with a class of characters lets `re` skip ahead quickly.
_RUN = re.compile(rf"{_CAPITAL}(?:{_JOINING}(?:{_GAP}{_CAPITAL}{_JOINING})*|{_AFTER_CAPITAL})")
# What comes before a run: the start of a clause, or an article or a tag.
_PLACE = re.compile(
    r"""(?P<first>(?:^|[.:!?] |["“«‘])["'(\[\x02 ]*$)|(?P<determined>(?:\b[Tt]he |\x02)$)"""
)
_LOWER_CASE_WORD = re.compile(r"(?<![\w'’-])[a-zß-ÿа-я]+")
_LONG_LOWER_CASE_WORD = re.compile(r" [a-zß-ÿа-я]{5}")
_SHORTEST_STEM, _LONGEST_ENDING = 5, 3


def is_title(text: str, knowledge: WordKnowledge) -> bool:
    """Whether a sentence is in Title Case, so that its capitals mean nothing."""
    if text[1:].islower() or _LONG_LOWER_CASE_WORD.search(text):
        return False
    later = [word for word in CAPITALISED.findall(text)[1:] if word[1:].islower()]
    small = _LOWER_CASE_WORD.findall(text)
    ordinary = [word.lower() for word in later if knowledge.best_case(word).islower()]
    # "Terms of Service" is a title, and "Welcome to Green Leaf." a sentence with a name in it.
    if small and text.endswith((".", "!", "?")):
        ordinary = [word for word in ordinary if word in knowledge.common][1:]
    return bool(ordinary) and language_data.SMALL_TITLE_WORDS.issuperset(small)


def _is_unknown(word: str, starts_clause: bool, knowledge: WordKnowledge) -> bool:
    """Whether the model has not learned a word.

    At a clause's start any word has a capital, so there a known stem with a new ending is known.
    """
    known, lower = knowledge.source_words, knowledge.readable(word).lower()
    if len(word) < 3 or all(map(known.has, LETTERS.findall(lower))):
        return False
    stems = (lower[:-cut] for cut in range(1, _LONGEST_ENDING + 1))
    return not starts_clause or not any(known.has(s) for s in stems if len(s) >= _SHORTEST_STEM)


def _names_in(
    run: str, place: str | None, case: str | None, knowledge: WordKnowledge
) -> list[Span]:
    """What the model has not learned to translate in a run of capitalised words, or an acronym.

    `place` is a group of `_PLACE`, and `case` is "upper" or "title" if the whole sentence is so.
    """
    if knowledge.says(Fact.TRANSLATED_NAME, run):
        return []
    if run.isupper() and len(run) > 1:
        is_word = "." not in run and is_ordinary_word(run, knowledge, case == "upper")
        return [] if is_word else [(0, len(run))]
    words, is_first = list(CAPITALISED.finditer(run)), place == "first"
    titles = language_data.ABBREVIATED_TITLES if case else language_data.TITLES
    if after_titles := [i for i, word in enumerate(words, 1) if word[0] in titles]:
        return [(word.start(), len(run)) for word in words[after_titles[-1] :][:1]]
    unknown = [w for w in words if _is_unknown(w[0], is_first and not w.start(), knowledge)]
    proper = [word in unknown or not knowledge.best_case(word[0]).islower() for word in words]
    if is_first and not proper[0]:
        words, proper = words[1:], proper[1:]
    is_name = bool(unknown) and not case
    if len(words) > 1 and not knowledge.says(Fact.TRANSLATED_NAME, run[words[0].start() :]):
        # "Green Leaf", "Tom Green" and "the Park Road" are names, and "the Purchase Price" is not.
        is_name |= not (place or case) or all(proper) or proper == [True, False]
        is_name |= words[-1][0] in language_data.STREETS
    return [(words[0].start(), len(run))] if is_name else [word.span() for word in unknown]


def find_names(text: str, knowledge: WordKnowledge) -> list[Span]:
    """The names and acronyms in a sentence whose protected spans are masked."""
    if knowledge.language in language_data.CAPITALISES_NOUNS:
        return []
    case = "upper" if is_shouting(text) else "title" if is_title(text, knowledge) else None
    names = []
    for run in _RUN.finditer(text):
        at = run.start()
        place = found.lastgroup if (found := _PLACE.search(text, max(0, at - 7), at)) else None
        names += [(at + a, at + b) for a, b in knowledge.remembered(_names_in, run[0], place, case)]
    return names
