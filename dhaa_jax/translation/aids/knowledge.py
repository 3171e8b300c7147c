"""What a model can read, and in which case it knows a word best.

A model that was trained to copy names has word lists from its corpus, which say so. For any other
the vocabulary shows the case, since it cuts a familiar spelling into fewer pieces.
"""

import unicodedata
from functools import cached_property, lru_cache

from dhaa_jax.model.model import Model
from dhaa_jax.text.languages import language_tag
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.text.words import LETTERS
from dhaa_jax.translation.aids.lexicon import BloomFilter, Fact

UNREADABLE = "\x03"
_STRAIGHT = dict(zip("“”„«»‘’‚‹›–—―‐‑−", "\"\"\"\"\"'''''------", strict=True))
_INVISIBLE = "\xad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_CACHED = 50_000


class _Alphabet(dict[int, str]):
    """For `str.translate`: each character in a form that the model can read, or `UNREADABLE`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def __missing__(self, code: int) -> str:
        character = chr(code)
        forms = [character, "" if character in _INVISIBLE else _STRAIGHT.get(character, character)]
        if unicodedata.category(character) not in ("No", "So"):  # since 10² is not 102
            forms.append(unicodedata.normalize("NFKC", character))
        form = next(filter(self._vocabulary.has_pieces_for, forms), None)
        if form is None:
            # Slots and the fillers of a masked text are not printable, and must stay.
            stays = not character.isprintable() or self._vocabulary.spells_in_bytes(character)
            form = character if stays else UNREADABLE
        self[code] = form
        return form


def stem_of(word: str) -> str:
    """The word in lower case, up to any apostrophe."""
    return word.lower().replace("’", "'").partition("'")[0]


class WordKnowledge:
    """The evidence about one model's words. Results are cached, and threads may share it."""

    def __init__(self, model: Model) -> None:
        self.vocabulary, self._languages = model.vocabulary, model.languages
        self.language, self._alphabet = model.languages.source, _Alphabet(model.vocabulary)
        self.source_words, self._lexicon = BloomFilter(model.words), BloomFilter(model.lexicon)
        self.has_word_lists = self.source_words.exists
        self.reads_straight_quotes = model.vocabulary.has_pieces_for("\"'")
        lists = model.confidence
        # Each language's commonest words, in the case that they mostly have inside a sentence.
        self.common = {word.lower(): word for word in (lists.source_words if lists else ())}
        self.target_common = {word.lower(): word for word in (lists.target_words if lists else ())}
        self.source_only = self.common.keys() - self.target_common.keys()
        self.target_only = self.target_common.keys() - self.common.keys()
        self.pieces_in = lru_cache(_CACHED)(model.vocabulary.count_pieces)
        # `remembered(f, *arguments)` caches `f(*arguments, self)`.
        self.remembered = lru_cache(_CACHED)(lambda function, *given: function(*given, self))
        self.is_target_word = lru_cache(_CACHED)(self._is_target_word)
        self.best_case = lru_cache(_CACHED)(self._best_case)

    @cached_property
    def target_tag(self) -> str | None:
        """The target language's BCP 47 tag, if the model names it."""
        name = names[1] if (names := self._languages.names) else ""
        # A plain code is taken as it is, since the tables of language names are slow to load.
        return name if len(name) == 2 and name.islower() else language_tag(name) if name else None

    @cached_property
    def target_language(self) -> str | None:
        """The target language's ISO 639 code, without any script or region."""
        return self.target_tag and self.target_tag.partition("-")[0]

    @property
    def languages(self) -> tuple[str | None, str | None]:
        """The ISO 639 codes of the source and the target."""
        return self.language, self.target_language

    def leans_to_target(self, text: str) -> bool:
        """Whether a text has more of the target's common words than of the source's."""
        words = LETTERS.findall(text.lower()) if self.common else ()
        found = self.target_only.intersection(words)
        return bool(found) and len(found) > len(self.source_only.intersection(words))

    @property
    def is_english(self) -> bool:
        """Whether the source is English, which is assumed where the model does not say."""
        return self.language in ("en", None)

    def readable(self, text: str) -> str:
        """The text with each character that the vocabulary lacks in another form, if it has one."""
        if text.isascii() or text.translate(self._alphabet) == text:
            return text
        return unicodedata.normalize("NFC", text).translate(self._alphabet)

    def says(self, fact: Fact, text: str) -> bool:
        """Whether the lexicon has a fact. A model without one has none."""
        return self._lexicon.exists and self._lexicon.has(fact + text)

    def _is_target_word(self, word: str) -> bool:
        """Whether the target side of the corpus had this lower-case word, or that is unknown."""
        return self._lexicon.has(Fact.TARGET_WORD + word)

    def is_function_word(self, word: str) -> bool:
        """Whether a lower-case word of either language is short and common, as an article is."""
        is_common = word in self.target_common or word in self.common
        return len(word) <= 3 and (is_common or (not self.common and word.isalpha()))

    def knows_capitalised(self, word: str) -> bool:
        """Whether the model translates the word with a capital, and does not copy it as a name."""
        stem = stem_of(word)
        pieces = self.pieces_in(stem.capitalize())
        is_frequent = self.says(Fact.CAPITALISED, stem) if self._lexicon.exists else pieces == 1
        return is_frequent and pieces <= self.pieces_in(stem)

    def _best_case(self, word: str) -> str:
        """Lower case, unless the model knows the word better with a capital, as it does a name."""
        lower, stem = word.lower(), stem_of(word)
        if stem in self.common:
            return self.common[stem] + lower[len(stem) :]
        if len(stem) == 1:
            is_proper = stem == "i" and self.is_english
        elif self._lexicon.exists:
            is_proper = self.says(Fact.PROPER, stem) or not self.says(Fact.LOWER_CASE, stem)
        else:
            is_proper = self.pieces_in(stem.capitalize()) < self.pieces_in(stem)
        return lower.capitalize() if is_proper else lower
