"""Giving a small model a sentence in the style of its corpus, and the translation its own style.

That style is each word in the case that the model knows, straight quotes and a final stop. This is
only for a model that was trained so, which has word lists.
"""

import re
from typing import NamedTuple

from dhaa_jax.text import language_data
from dhaa_jax.text.sentences import Sentence, Span
from dhaa_jax.text.tokens import SLOT
from dhaa_jax.text.words import with_first_letter
from dhaa_jax.translation.aids.knowledge import WordKnowledge
from dhaa_jax.translation.aids.lexicon import Fact
from dhaa_jax.translation.aids.names import CAPITALISED, is_title

LONGEST_FRAGMENT = 4  # words
# As in "the Purchase Price", or in a label that tags enclose.
_TERM = re.compile(r"[A-Z](?:(?<=[Tt]he .)(?=[a-z]+ [A-Z])|(?<=\x02.))[a-z]+(?: [A-Z][a-z]+)*\b")
_FIRST_WORD = re.compile(rf"[^\w{SLOT}]*+([^\W\d_]+)")
_OPEN_END = re.compile(rf"(?<=[\w{SLOT})])(?: ?[:,;…]|\.\.\.)?$")
_ABBREVIATED_END = re.compile(r"(?:\b\w{1,2}\. ?\w{1,2}|\betc)\.$")
_AFTER_OPENING = re.compile(r"""(?<![^\s\x02])(["(]+)([^\W\d_]+)""")
_LAST_BRACKET = re.compile(r"(?<=[^\W\d_]{2}) \([a-z]{2}[^()]{0,200}\)$")
_SLASH = re.compile(r"(?<=[a-z]{3})/(?=[A-Za-z][a-z]{2})")
_SINGLE_QUOTED = re.compile(r"(?<![\w'])'([^'\s](?:[^']|\b'\b)*)(?<!\s)'(?!\w)")
_CLOSERS = {"(": ")", "[": "]", '"': '"', "“": "”", "„": "“", "«": "»", "‘": "’", "'": "'"}
_OPENERS = {")": "(", '"': '"', "”": "“", "»": "«"}


class Style(NamedTuple):
    """How a sentence differs from the form that the model gets.

    `capital` is whether its first letter is one, and None if that has no case. `ending` stands
    in place of the final stop that the model's form was given, if it was given one. `quotes` are
    the opening and closing quote, and `edges` are the quotes or brackets around the whole sentence.
    The other fields say whether it had curly apostrophes, square brackets, and words with slashes.
    """

    capital: bool | None
    ending: str | None
    quotes: str
    apostrophe: bool
    square_brackets: bool
    slashes: bool
    edges: tuple[str, str]


def with_last_bracket_apart(line: str, sentence: Sentence) -> list[Sentence]:
    """A label and the remark after it, as in "Size (optional)", are better translated apart."""
    i, start, end, spans = sentence
    if line[end - 1] == ")" and not spans and (found := _LAST_BRACKET.search(line, start, end)):
        return [Sentence(i, start, found.start()), Sentence(i, found.start() + 1, end)]
    return [sentence]


def _inside(text: str) -> Span:
    """Leave out a quote or bracket around a whole sentence, or one whose partner is outside it."""
    if closer := _CLOSERS.get(text[0]):
        bare, close = text.rstrip(".,;:!?"), text.find(closer, 1)
        if closer in "'’":  # which may be apostrophes
            return (1, len(bare) - 1) if bare[1:].endswith(closer) else (0, len(text))
        if close in (-1, len(bare) - 1):
            return 1, close if close > 0 else len(text)
    opener = _OPENERS.get(text[-1])
    unmatched = opener and (text.count('"') % 2 if opener == '"' else opener not in text)
    return 0, len(text) - 1 if unmatched else len(text)


def _recased(text: str, alone: bool, titled: bool, knowledge: WordKnowledge) -> str:
    """Titles, terms and labels in the case that the model knows, and the first word likewise."""

    def best(word: re.Match[str]) -> str:
        return word[0] if word[0][1:].isupper() else knowledge.best_case(word[0])

    def term(run: re.Match[str]) -> str:
        recased = CAPITALISED.sub(best, run[0])
        is_name = knowledge.says(Fact.TRANSLATED_NAME, run[0]) or not recased.islower()
        is_known = all(map(knowledge.knows_capitalised, run[0].split()))
        return run[0] if is_name or is_known else recased

    text = CAPITALISED.sub(best, text) if titled else _TERM.sub(term, text)
    if not (first := _FIRST_WORD.match(text)) or (word := first[1])[1:] != word[1:].lower():
        return text
    is_word = knowledge.best_case(word).islower() or (alone and word.islower())
    is_lower = is_word and (alone or not knowledge.knows_capitalised(word))
    return with_first_letter(text, str.lower if is_lower else str.upper)


def _with_straight_quotes(text: str, knowledge: WordKnowledge) -> tuple[str, str]:
    """The text with straight double quotes, and the pair of quotes that those stand for, if any."""
    quotes, has_curly = "", "’" in text or "‘" in text
    if not text.isascii() and knowledge.reads_straight_quotes:
        if quotes := next((q for q in ("“”", "„“", "«»") if q[0] in text and q[1] in text), ""):
            text = re.sub(rf"{quotes[0]} ?| ?{quotes[1]}", '"', text)
        text = text.replace("‘", "'").replace("’", "'")
    if "'" in text and '"' not in text and _SINGLE_QUOTED.search(text):
        # Models take single quotes for apostrophes, and lose them.
        return _SINGLE_QUOTED.sub(r'"\1"', text), "‘’" if has_curly else "''"
    return text, quotes


def in_corpus_style(text: str, first: str, knowledge: WordKnowledge) -> tuple[str, Style]:
    """A sentence as the model's corpus would have it, and the way back to its own style.

    `first` is the character that its first word starts with.
    """
    start, end = _inside(text := " ".join(text.split()) or " ")
    edges, text = (text[:start], text[end:]), text[start:end].strip() or text
    apostrophe, ending = "’" in text or "‘" in text, None
    text, quotes = _with_straight_quotes(text, knowledge)
    if squares := "[" in text and "(" not in text:
        text = text.replace("[", "(").replace("]", ")")
    # A word that touches a quote, a bracket or a slash is cut into pieces that the model lacks.
    if '"' in text or "(" in text:
        text = _AFTER_OPENING.sub(r"\1 \2", text)
    text, slashes = _SLASH.subn(" / ", text) if "/" in text else (text, 0)
    titled = is_title(text, knowledge)
    capital = first.isupper() if first.lower() != first.upper() else None
    stopped = text[-1] in "?!" or (text[-1] == "." and not text.endswith("..."))
    # Without a stop, a lone word or a few in lower case are translated better than as a sentence.
    is_short = " " not in text or (capital is False and text.count(" ") < LONGEST_FRAGMENT)
    alone, bare = is_short and not stopped, text.rstrip("\x02")
    rest = None if stopped else _OPEN_END.search(bare, max(0, len(bare) - 3))
    if rest and text.lower() != text.upper():
        asks = knowledge.is_english and language_data.QUESTION.match(text)
        stop = "" if alone else "?" if asks else "."
        text, ending = bare[: rest.start()] + text[len(bare) :] + stop, rest[0]
    style = Style(capital, ending, quotes, apostrophe, squares, slashes > 0, edges)
    return _recased(text, alone, titled, knowledge), style


def in_own_style(text: str, style: Style, knowledge: WordKnowledge) -> str:
    """A translation in the style of its source, but for the `edges`."""
    if style.ending is not None:
        bare = text if _ABBREVIATED_END.search(text[-9:]) else text.rstrip(".?!。？！ ")
        text = bare.replace("¿", "").replace("¡", "") + style.ending
    if style.capital and not text[:1].isupper():
        text = with_first_letter(text, str.upper)
    elif style.capital is False and (first := _FIRST_WORD.match(text)) and first[1].istitle():
        lower, count = first[1].lower(), knowledge.pieces_in
        if count(lower) <= count(first[1]) or lower in knowledge.target_common:
            text = with_first_letter(text, str.lower)
    # The model copies the space that it got after an opening, and has few words that touch one.
    text = text.replace("( ", "(").replace("¿ ", "¿").replace("¡ ", "¡")
    if '" ' in text and text.count('"') % 2 == 0:
        text = re.sub(r'" ?([^"]*")', r'"\1', text)
    if style.square_brackets:
        text = text.replace("(", "[").replace(")", "]")
    if style.slashes:
        text = re.sub(" ?/ ?", "/", text)
    if style.quotes:
        text = re.sub(r'(?<![^\s(\[¿¡—])"', style.quotes[0], text).replace('"', style.quotes[1])
    if style.apostrophe:
        text = re.sub(r"(?<![^\s(\[¿¡—“])'", "‘", text).replace("'", "’")
    return text
