"""Telling names and acronyms, which are copied, from words that merely have capitals.

These are kept: a capitalised word that the model never learned; what follows a title such as
"Dr."; a run of capitalised words inside a sentence; and an acronym. A run or an acronym that the
model has learned to translate, such as "United States" or "EU", is left to it. A word in capitals
that it knows in lower case is emphasis.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from dhaa_jax.protect import language_data
from dhaa_jax.protect.knowledge import WordKnowledge
from dhaa_jax.text.tokens import slot
from dhaa_jax.text.words import LETTERS

Case: TypeAlias = Literal["upper", "title"] | None

# A word that may begin with a capital, without any "'s"; or initials, as in "U.S.".
CAPITALISED = re.compile(
    r"(?<![\w'’])(?:(?:[A-Z]\.){2,}|[^\W\d_a-zß-ÿа-я][^\W\d_]*(?:['’](?![sS]\b)[^\W\d_]+)*)"
)
_STARTS_CLAUSE = re.compile(r"""(?:^|[.:!?] |["“«‘])["'(\[\x02 ]*$""")
_LONG_LOWER_CASE_WORD = re.compile(r"(?<![\w'’-])[a-zß-ÿа-я]{5}")
_LOWER_CASE_WORD = re.compile(r"(?<![\w'’-])[a-zß-ÿа-я]+")
_SHORTEST_STEM, _LONGEST_ENDING = 5, 3


class Name(NamedTuple):
    """A span that may be a name. Unless it is `certain`, the model may be able to translate it."""

    start: int
    end: int
    certain: bool


def sentence_case(text: str, knowledge: WordKnowledge) -> Case:
    """Whether a whole sentence is in capitals or in Title Case, so that capitals mean nothing."""
    if _LONG_LOWER_CASE_WORD.search(text):
        return None
    if text.isupper():
        return "upper"
    later = [word for word in CAPITALISED.findall(text)[1:] if word[1:].islower()]
    ordinary = [word for word in later if knowledge.best_case(word).islower()]
    if not ordinary or not text.lstrip(f"\x02 (\"'{slot(0)}")[:1].isupper():
        return None
    small = _LOWER_CASE_WORD.findall(text)
    if knowledge.is_english and not language_data.SMALL_TITLE_WORDS.issuperset(small):
        return None
    # "Terms of Service" is a title, and "Welcome to Green Leaf." a sentence with a name in it.
    if small and text.endswith((".", "!", "?")):
        return "title" if sum(word.lower() in knowledge.common for word in ordinary) > 1 else None
    return "title" if len(small) <= len(later) + 1 else None


def _is_unknown(word: str, starts_clause: bool, knowledge: WordKnowledge) -> bool:
    """At a clause's start any word has a capital, so a known stem with a new ending is no name."""
    known, lower = knowledge.source_words, word.lower()
    if len(word) < 3 or all(map(known.has, LETTERS.findall(lower))):
        return False
    stems = (lower[:-cut] for cut in range(1, _LONGEST_ENDING + 1))
    return not starts_clause or not any(known.has(s) for s in stems if len(s) >= _SHORTEST_STEM)


def _runs(text: str, english: bool) -> Iterator[list[re.Match[str]]]:
    """The capitalised words, grouped with their neighbours. An acronym stands alone."""
    run: list[re.Match[str]] = []
    for found in CAPITALISED.finditer(text):
        word = found[0]
        alone = len(word) > 1 and word.isupper()
        if english and not alone:
            alone = word in language_data.CALENDAR_WORDS or word[:2] in ("I", "I'", "I’")
        if run:
            gap, last = text[run[-1].end() : found.start()], run[-1][0]
            abbreviated = len(last) == 1 or last in language_data.ABBREVIATED_TITLES
            if alone or not (gap in (" ", "-", "\xa0") or (gap == ". " and abbreviated)):
                yield run
                run = []
        if alone:
            yield [found]
        elif word[0].isupper():
            run.append(found)
    if run:
        yield run


def _names_in_run(
    text: str, run: list[re.Match[str]], case: Case, knowledge: WordKnowledge
) -> Iterator[Name]:
    first, last = run[0], run[-1]
    starts_clause = bool(_STARTS_CLAUSE.search(text, max(0, first.start() - 6), first.start()))
    if knowledge.is_english:
        titles = language_data.ABBREVIATED_TITLES if case else language_data.TITLES
        if places := [i for i, word in enumerate(run) if word[0] in titles]:
            if (after := places[-1] + 1) < len(run):
                yield Name(run[after].start(), last.end(), True)
            return
    unknown = [_is_unknown(w[0], starts_clause and w is first, knowledge) for w in run]
    ordinary = [knowledge.best_case(word[0]).islower() for word in run]
    if case == "title":
        # A line such as "Tom Green" is a name, though "Green" alone would be a word.
        if len(run) in (2, 3) and not ordinary[0] and text.strip("\x02.") == text[: last.end()]:
            yield Name(first.start(), last.end(), unknown[0])
        else:
            yield from (Name(*w.span(), True) for w, new in zip(run, unknown, strict=True) if new)
        return
    if starts_clause and ordinary[0] and not unknown[0]:
        run, unknown, ordinary = run[1:], unknown[1:], ordinary[1:]
    if any(unknown):
        yield Name(run[0].start(), last.end(), True)
    elif len(run) > 1:
        yield Name(run[0].start(), last.end(), False)


def find_names(text: str, case: Case, knowledge: WordKnowledge) -> list[Name]:
    """The spans of a sentence that may be names, or are words in capitals, in order."""
    names: list[Name] = []
    for run in _runs(text, knowledge.is_english):
        if len(run[0][0]) > 1 and run[0][0].isupper():
            names.append(Name(*run[0].span(), False))
        else:
            names += _names_in_run(text, run, case, knowledge)
    return names


def judge(
    name: str, case: Case, probes: dict[str, bool], knowledge: WordKnowledge
) -> Literal["keep", "as written", "recase"]:
    """Whether an uncertain name is copied, is given to the model, or is a word with emphasis."""
    is_acronym = "." in name or (name in language_data.ACRONYMS_LIKE_WORDS and case != "upper")
    if name.isupper() and not is_acronym and knowledge.is_emphasis(name, probes):
        return "recase"
    return "as written" if knowledge.translates_name(name, probes) else "keep"
