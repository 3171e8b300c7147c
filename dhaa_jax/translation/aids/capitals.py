"""Capitals that are only style, in a whole sentence or in a word such as NOT, for any model.

Models translate these badly, so they get the ordinary spelling and the translation gets the
capitals.
"""

import re
from typing import NamedTuple

from dhaa_jax.text import language_data
from dhaa_jax.text.alignment import Alignment
from dhaa_jax.text.words import with_first_letter
from dhaa_jax.translation.aids.knowledge import WordKnowledge, stem_of
from dhaa_jax.translation.aids.lexicon import Fact

_WORD = re.compile(r"(?<![\w.])(?:[^\W\d_][\xad\u0300-\u036f]?)+(?:['’][^\W\d_]+)*(?![\w]|\.\w)")
_TWO_CAPITALS = re.compile(r"[A-ZÀ-ÞĀ-ſΑ-ΩЀ-Я](?:[A-ZÀ-ÞĀ-ſΑ-ΩЀ-Я]|['’][A-Z])")


class Capitals(NamedTuple):
    """Whether a whole sentence was in capitals, or else which words were, in lower case."""

    everywhere: bool = False
    words: tuple[tuple[str, int], ...] = ()  # each with the number of its earlier occurrences


def is_ordinary_word(word: str, knowledge: WordKnowledge, shouting: bool = False) -> bool:
    """Whether a word in capitals is a word and not an acronym, as most are when `shouting`."""
    stem, negation = stem_of(word), language_data.negation_pattern(knowledge.language)
    if word in language_data.ACRONYMS_LIKE_WORDS and knowledge.is_english and not shouting:
        return False
    if stem in knowledge.common or (negation and negation.fullmatch(word.lower())):
        return True
    if knowledge.has_word_lists:
        return knowledge.source_words.has(stem) and not (
            len(stem) < 6 and knowledge.says(Fact.ACRONYM, stem)
        )
    pieces = min(map(knowledge.pieces_in, (stem, stem.capitalize())))
    if shouting:
        return pieces == 1 or len(stem) > 4 or pieces < knowledge.pieces_in(stem.upper())
    is_one_piece = knowledge.pieces_in(stem) == 1 < knowledge.pieces_in(stem.upper())
    return (
        knowledge.is_english and len(stem) > 2 and is_one_piece and bool(set(stem) & set("aeiouy"))
    )


def is_shouting(text: str) -> bool:
    """Whether a sentence is in capitals. One in a script without case may only have an acronym."""
    return text.isupper() and 2 * sum(map(str.isupper, text)) > sum(map(str.isalpha, text))


def without_capitals(text: str, knowledge: WordKnowledge) -> tuple[str, Capitals | None]:
    """A sentence with its ordinary words in the case that the model knows, and what they had."""
    if not _TWO_CAPITALS.search(text):
        return text, None
    shouting, seen, changed = is_shouting(text), list[str](), []
    is_sentence = shouting and " " in text  # A lone word in capitals is as often an acronym.

    def recased(found: re.Match[str]) -> str:
        word = found[0]
        seen.append(lower := word.lower())
        letters = len(stem_of(word))
        is_in_capitals = word[:letters].isupper() and (letters > 1 or shouting)
        if not (is_in_capitals and is_ordinary_word(word, knowledge, is_sentence)):
            return word
        changed.append((lower, seen.count(lower) - 1))
        return knowledge.best_case(word)

    plain = _WORD.sub(recased, text)
    if not changed:
        return text, None
    if shouting or (seen[0], 0) in changed:
        plain = with_first_letter(plain, str.upper)
    return plain, Capitals(True) if shouting else Capitals(False, tuple(changed))


def _translations_of(
    index: int, word: str, alignment: Alignment, knowledge: WordKnowledge
) -> list[int]:
    """The target words that carry the emphasis of the source token at `index`."""
    target = alignment.target
    _, start, end = alignment.project(index, index + 1, 0, len(target))
    found = [t for t in range(start, end) if target.is_word[t]]
    ours, theirs = map(language_data.negation_pattern, knowledge.languages)
    if ours and theirs and ours.fullmatch(word):
        found = [t for t, text in enumerate(target.texts) if theirs.fullmatch(text)] or found
    elif not knowledge.is_function_word(word):
        return [t for t in found if not knowledge.is_function_word(target.texts[t])] or found[-1:]
    return sorted(found, key=lambda t: -alignment.weights[t, index])[:1]


def with_emphasis(
    text: str, capitals: Capitals, alignment: Alignment, knowledge: WordKnowledge
) -> str:
    """Put the translations of the words that had capitals in capitals. Offsets stay as they are."""
    characters = list(text)
    for word, earlier in capitals.words:
        places = [s for s, token in enumerate(alignment.source.texts) if token == stem_of(word)]
        if earlier < len(places) and len(alignment.target):
            for t in _translations_of(places[earlier], word, alignment, knowledge):
                a, b = alignment.target.spans[t]
                characters[a:b] = (c.upper() if len(c.upper()) == 1 else c for c in text[a:b])
    return "".join(characters)
