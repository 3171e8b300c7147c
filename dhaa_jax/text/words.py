"""What a word is, and which scripts are written without spaces between words."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

# These are the insides of a regular expression's character class.
KANA, HAN = "\u3040-\u30ff", "\u3400-\u9fff"
# Thai, Lao, Tibetan and Burmese; Khmer; the Tai scripts, Balinese and Javanese; Yi.
OTHER_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff\ua000-\ua4cf"
)
UNSPACED = f"\u3000-\u303f{KANA}{HAN}{OTHER_UNSPACED}"  # with CJK punctuation

LETTERS = re.compile(r"[^\W\d_]+")
"""A run of letters. The word lists in stored models are made of these, so it must not change."""

# What a sentence can start with: a letter, a digit, or a slot from `tokens.py`.
FIRST_LETTER = re.compile("[\\w\U000f0000-\U000f00ff]")

# Combining marks and the scripts without spaces lie outside these ranges, so text within them can
# do without `regex`. `re` compiles a class character by character, so the smaller side is listed.
_COMPLEX = re.compile(
    "[^\0-\u02ff\u0370-\u0482\u1e00-\u200b\u200e-\u20cf\u2100-\u2bff\U000f0000-\U0010ffff]"
)


@cache
def _pattern(is_complex: bool, symbols: bool) -> Any:
    if is_complex:
        import regex  # It knows combining marks, but is slow to import and to match.

        run, compile_pattern = rf"(?V1:[[\w\xad]--[{UNSPACED}]]+)", regex.compile
        single = r"\X(?<!\s)" if symbols else r"(?=\w)\X"
    else:
        run, single, compile_pattern = r"[\w\xad]+", r"\S" if symbols else "(?!)", re.compile
    if symbols:
        return compile_pattern(rf"{run}(?:(?<=\d)[.,:](?=\d){run})*|{single}")
    return compile_pattern(f"{run}(?:['’]{run})*|{single}")


def with_first_letter(text: str, change: Callable[[str], str]) -> str:
    """The text with its first letter changed, unless a number or a slot comes before."""
    return FIRST_LETTER.sub(lambda first: change(first[0]), text, count=1)


def find_words(text: str) -> Iterator[re.Match[str]]:
    """Runs of letters and digits, with any apostrophes inside them.

    In a script without spaces, each character counts as a word.
    """
    return _pattern(bool(_COMPLEX.search(text)), symbols=False).finditer(text)


def find_words_and_symbols(text: str) -> Iterator[re.Match[str]]:
    """Words, and each other visible character alone.

    An apostrophe divides a word here, and a separator does not divide a number.
    """
    return _pattern(bool(_COMPLEX.search(text)), symbols=True).finditer(text)
