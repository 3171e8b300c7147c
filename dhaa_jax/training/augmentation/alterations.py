"""The ways to alter a training pair, and the bilingual lexicon that some of them draw on."""

import re
from collections import Counter, defaultdict
from itertools import count, dropwhile
from random import Random
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.model.settings.schema import AugmentConfig
from dhaa_jax.text.sentences import Span
from dhaa_jax.text.tokens import MAX_PROTECTED, SLOTS, hinted, slot
from dhaa_jax.text.words import LETTERS, with_first_letter
from dhaa_jax.translation.aids.style import LONGEST_FRAGMENT
from dhaa_jax.translation.protect.spans import Protected, find_protected

IN_ORDER = "words", "protected", "names", "terms", "phrases", "first_words", "stops", "case"
# Names and terms are whole words of three letters or more. A term is no part of a compound.
_NAME = re.compile(rf"(?<![\w'’])[A-ZÀ-Þ](?=\w\w){LETTERS.pattern}(?!\w)")
_TERM = re.compile(rf"(?<![\w'’-])(?=\w\w\w){LETTERS.pattern}(?![\w'’-])")
_NAME_RUN = re.compile(rf"{_NAME.pattern}(?:[ -]{_NAME.pattern})*")
_FIRST_WORD = re.compile(rf"[\"¿¡(]*({LETTERS.pattern})")
_VOWEL = re.compile("[aeiou]")
_ACCENTS = {"a": "áäå", "e": "éèë", "i": "í", "o": "óöø", "u": "úü"}
_OFTEN = 10  # occurrences in the sample that the knowledge is from
_SLOT_FOR_NAME, _ACCENTED, _UNHINTED, _LONGEST_TERM = 0.15, 0.1, 0.25, 30
_SLOT_FOR_RARE_NAME, _LOWER_CASE_WORD = 0.8, 0.8
_MAX_PAIRS, _MIN_SHARED, _MIN_DICE = 100_000, 3, 0.3
_MAX_FREQUENCY = 0.02  # a word in a larger share of the sentences is a function word, not a term


def _incidence(texts: list[str]) -> tuple[csr_array, list[str]]:
    """Build a sparse 0/1 matrix of texts by lower-case words, and list its columns' words."""
    columns: dict[str, int] = defaultdict(count().__next__)
    rows = [
        [columns[word] for word in dict.fromkeys(_TERM.findall(text)) if word.islower()]
        for text in texts
    ]
    starts = np.cumsum([0, *map(len, rows)])
    indices = np.array([column for row in rows for column in row], np.int64)
    shape = len(texts), len(columns)
    return csr_array((np.ones(len(indices), np.int32), indices, starts), shape), list(columns)


def learn_lexicon(pairs: list[Pair]) -> dict[str, list[str]]:
    """Map each source word to its translations, in falling order of Dice's coefficient."""
    pairs = list(dict.fromkeys(pairs[:_MAX_PAIRS]))
    (source, source_words), (target, target_words) = (
        _incidence([pair[side] for pair in pairs]) for side in (0, 1)
    )
    shared = (source.T @ target).tocoo()
    counts = source.sum(0)[shared.row], target.sum(0)[shared.col]
    dice = 2 * shared.data / (counts[0] + counts[1])
    rare = np.maximum(*counts) <= max(_MAX_FREQUENCY * len(pairs), 100)
    kept = np.flatnonzero(rare & (shared.data >= _MIN_SHARED) & (dice >= _MIN_DICE))
    lexicon: dict[str, list[str]] = {}
    for i in kept[np.lexsort((shared.col[kept], shared.row[kept], -dice[kept]))].tolist():
        lexicon.setdefault(source_words[shared.row[i]], []).append(target_words[shared.col[i]])
    return lexicon


def _replaced(text: str, changes: list[tuple[Span, str]]) -> str:
    for (start, end), new in sorted(changes, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _lacks_final_stop(text: str) -> bool:
    return text[-1].isalnum() or bool(SLOTS.match(text[-1]))


def _as_sentence(text: str) -> str:
    return with_first_letter(text, str.upper) + "."


class Knowledge(NamedTuple):
    """What the alterations know of a corpus's words.

    `names` are the capitalised words that at least 80% of their translations keep unchanged, and
    `translated` are the others. `forms` says how often the sources have each word, in each case.
    """

    lexicon: dict[str, list[str]]
    names: list[str]
    translated: list[str]
    forms: dict[str, int]


def learn_knowledge(pairs: list[Pair], config: AugmentConfig) -> Knowledge:
    """Learn from a sample of a corpus what the config's alterations need."""
    lexicon = learn_lexicon(pairs) if config.terms or config.words else {}
    seen, kept, forms = Counter[str](), Counter[str](), Counter[str]()
    if config.names or config.phrases or config.first_words:
        for source, target in pairs:
            capitalised = _NAME.findall(source)
            seen.update(capitalised)
            kept.update(word for word in capitalised if word in target)
            forms.update(LETTERS.findall(source))
    names = {word: None for word, count in kept.items() if count >= 0.8 * seen[word]}
    return Knowledge(lexicon, list(names), [word for word in seen if word not in names], forms)


class Alterations:
    """One method for each `augment` setting. Each returns a pair unchanged if it cannot apply.

    A slot is a vocabulary piece that stands for a protected span, and `has_slots` says whether the
    vocabulary has such pieces.
    """

    def __init__(self, knowledge: Knowledge, has_slots: bool) -> None:
        self._lexicon, self._name_list = knowledge.lexicon, knowledge.names
        self._entries = [(source, targets[0]) for source, targets in self._lexicon.items()]
        self._names, self._translated = set(knowledge.names), set(knowledge.translated)
        self._forms, self._has_slots, self._rng = Counter(knowledge.forms), has_slots, Random()

    def apply(self, pairs: list[Pair], config: AugmentConfig, seed: int) -> list[Pair]:
        """Apply each alteration to its configured share of the pairs, keeping their order."""
        self._rng.seed(seed)
        for name in IN_ORDER:
            if share := getattr(config, name):
                alter = getattr(self, name)
                pairs = [alter(pair) if self._rng.random() < share else pair for pair in pairs]
        return pairs

    def _new_name(self) -> str:
        """Splice two names into a new one, which the model cannot have memorised."""
        rng = self._rng
        first, second = rng.choice(self._name_list), rng.choice(self._name_list)
        name = first[: rng.randint(2, len(first))] + second[rng.randint(1, len(second)) :]
        if rng.random() < _ACCENTED and (vowels := list(_VOWEL.finditer(name))):
            vowel = rng.choice(vowels)
            name = _replaced(name, [(vowel.span(), rng.choice(_ACCENTS[vowel[0]]))])
        return name

    def _free_slots(self, source: str) -> list[str]:
        """List the unused slots in random order, so that all slots are trained equally often."""
        order = self._rng.sample(range(MAX_PROTECTED), MAX_PROTECTED * self._has_slots)
        return [slot(i) for i in order if slot(i) not in source]

    def protected(self, pair: Pair) -> Pair:
        """Replace the URLs, code and placeholders on both sides with slots, and remove tags."""
        found = find_protected(pair[0])
        if not found or not (free := self._free_slots(pair[0])):
            return pair
        others = find_protected(pair[1])
        changes = [
            [((s.start, s.end), " " * (s.kind == "block")) for s in spans if not s.is_word]
            for spans in (found, others)
        ]
        waiting: dict[str, list[Protected]] = {}
        for span in others:
            waiting.setdefault(span.text, []).append(span)
        for span in found:
            if span.is_word and waiting.get(span.text) and free:
                token, counterpart = free.pop(), waiting[span.text].pop(0)
                changes[0].append(((span.start, span.end), token))
                changes[1].append(((counterpart.start, counterpart.end), token))
        source, target = (" ".join(_replaced(*s).split()) for s in zip(pair, changes, strict=True))
        return (source, target) if source and target else pair

    def _shared_names(self, pair: Pair) -> list[str]:
        """The runs of names that occur once on each side, without any title before them."""
        runs = (run.split(" ") for run in _NAME_RUN.findall(pair[0]))
        names = (" ".join(dropwhile(lambda word: word not in pair[1], run)) for run in runs)
        return [
            name
            for name in names
            if any(word not in self._translated for word in _NAME.findall(name))
            if all(text.count(name) == 1 and re.search(rf"\b{name}\b", text) for text in pair)
        ]

    def names(self, pair: Pair) -> Pair:
        """Replace each name that both sides have with a new name, or with a slot.

        Translation gives a slot to a rare name and to one of several words, so most of those do.
        No new name starts a sentence, since that would teach the model to copy any first word.
        """
        shared = self._shared_names(pair) if self._names else []
        free = self._free_slots(pair[0]) if shared else []
        for name in shared:
            share = _SLOT_FOR_RARE_NAME if self._forms[name] < _OFTEN else _SLOT_FOR_NAME
            if free and self._rng.random() < share:
                new = free.pop()
            elif pair[0].lstrip('"(').startswith(name):
                continue
            else:
                new = self._new_name()
            pair = pair[0].replace(name, new), pair[1].replace(name, new)
        return pair

    def _aligned(self, pair: Pair) -> list[tuple[Span, Span]]:
        """Align the words that occur once on each side, and merge neighbours into phrases."""
        sides = [list(_TERM.finditer(text)) for text in pair]
        counts = [Counter(word[0] for word in side) for side in sides]
        sources, targets = (
            {word[0]: word.span() for word in side if seen[word[0]] == 1}
            for side, seen in zip(sides, counts, strict=True)
        )
        aligned: list[tuple[Span, Span]] = []
        for word, source_span in sources.items():
            if counterpart := next((t for t in self._lexicon.get(word, ()) if t in targets), None):
                target_span = targets.pop(counterpart)
                if aligned and source_span[0] == aligned[-1][0][1] + 1:
                    (start, _), before = aligned[-1]
                    first, second = sorted((before, target_span))
                    if second[0] - first[1] <= 5 and second[1] - first[0] <= _LONGEST_TERM:
                        source_span, target_span = (start, source_span[1]), (first[0], second[1])
                        aligned.pop()
                aligned.append((source_span, target_span))
        return aligned

    def terms(self, pair: Pair) -> Pair:
        """Replace one term with a slot. Usually the source also gets its translation as a hint."""
        if not (aligned := self._aligned(pair)) or not (free := self._free_slots(pair[0])):
            return pair
        source_span, target_span = self._rng.choice(aligned)
        token, term = free[0], pair[1][slice(*target_span)]
        given = token if self._rng.random() < _UNHINTED else hinted(term, token)
        source = _replaced(pair[0], [(source_span, given)])
        return source, _replaced(pair[1], [(target_span, token)])

    def words(self, pair: Pair) -> Pair:
        """Replace the whole pair with one word and its translation."""
        return self._rng.choice(self._entries) if self._entries else pair

    def phrases(self, pair: Pair) -> Pair:
        """Give a text with no final stop the form that truecasing gives it before translation.

        A heading gets a capital and a full stop, and a few words in lower case stay as they are. A
        lone word is mostly put in lower case.
        """
        source, target = pair
        cased = all(text.lower() != text.upper() for text in pair)
        if not (cased and all(map(_lacks_final_stop, pair))):
            return pair
        if " " in source:
            if source[0].islower() and source.count(" ") < LONGEST_FRAGMENT:
                return pair
            return _as_sentence(source), _as_sentence(target)
        if self._rng.random() > _LOWER_CASE_WORD:
            return with_first_letter(source, str.upper), with_first_letter(target, str.upper)
        return self._with_lower_case_start(pair)

    def _with_lower_case_start(self, pair: Pair) -> Pair:
        """Put both first words in lower case, unless either is a name or an acronym."""
        found = [_FIRST_WORD.match(text) for text in pair]
        source, target = (word[1] if word else "" for word in found)
        is_word = self._forms[source.lower()] > 0 and source != target and target not in self._names
        if is_word and source.istitle() and target.istitle():
            return with_first_letter(pair[0], str.lower), with_first_letter(pair[1], str.lower)
        return pair

    def first_words(self, pair: Pair) -> Pair:
        """Start both sides in lower case, so that the model learns both cases of a word alike.

        Translation lowers a first word that is rare with a capital. A commoner one keeps its
        capital there, so it is lowered here only half as often.
        """
        first = _FIRST_WORD.match(pair[0])
        if not first or self._forms[first[1]] >= self._forms[first[1].lower()]:
            return pair
        if self._forms[first[1]] < 3 * _OFTEN or self._rng.random() < 0.5:
            return self._with_lower_case_start(pair)
        return pair

    def stops(self, pair: Pair) -> Pair:
        """Remove the final full stop from both sides."""
        if all(
            text[-1] in ".。" and len(text) > 1 and _lacks_final_stop(text[:-1]) for text in pair
        ):
            return pair[0][:-1], pair[1][:-1]
        return pair

    def case(self, pair: Pair) -> Pair:
        """Put both sides in capitals or in Title Case."""
        if self._rng.random() < 0.5:
            return pair[0].upper(), pair[1].upper()
        titled = [" ".join(with_first_letter(w, str.upper) for w in t.split(" ")) for t in pair]
        return titled[0], titled[1]
