"""Mending an output until it has each slot once, no syntax of its own making, and no loop."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from dhaa_jax.text.alignment import Alignment
from dhaa_jax.text.sentences import Span
from dhaa_jax.text.tokens import SLOTS, slot
from dhaa_jax.text.words import LETTERS, UNSPACED, find_words
from dhaa_jax.translation.protect.markup import HAS_SYNTAX, Protected
from dhaa_jax.translation.protect.spans import find_protected

# In a source these are taken for code, but in a translation they are the model's own spelling.
_SPELLING = re.compile(r"[\w.'’*/()\[\]-]+|%\d|\$\d|[›»|•·→]|[\w.]*[¹²³¼-¾®™]")
_NO_SPELLING = re.compile(r"_|^[-./]+\w{3}|\w\(\)|/.*\.\w|\.\w.*/|\[[\[X]|^\*")
# These two are slow to compile, which `re` does when a sentence first needs them.
_CLEAR_BEFORE = rf"""(?:^|[\s{UNSPACED}]|\w['’])[("'¿¡“„«‘\[]*$"""
_CLEAR_AFTER = rf"""[.,;:!?)"'”“»’\]…]*(?:$|[\s{UNSPACED}\uac00-\ud7af\uff00-\uffef])"""
_STUTTER = re.compile(r"([^\d.\s]\D{0,5}?)\1{4,}")
# A word that attends this much to a lost stand-in is that stand-in, transliterated or spelled out.
_IS_STAND_IN = 0.5


def may_loop(tokens: list[int]) -> bool:
    """A quick check of whether some run of tokens follows itself, but for its edges."""
    if len(set(pairwise(tokens))) >= len(tokens) - 1:
        return False
    seen: dict[tuple[int, int], int] = {}
    run = period = 0
    for at, pair in enumerate(pairwise(tokens)):
        distance, seen[pair] = at - seen.get(pair, at), at
        run, period = run + 1 if distance == period else 1, distance
        if period and run >= period - 3:
            return True
    return False


def _first_loop(text: str) -> Span | None:
    """The repeats of a phrase that is said three times, or twice if it has three words or more."""
    found = list(find_words(text))
    words, seen = [word[0].casefold() for word in found], dict[str, list[int]]()
    for at, word in enumerate(words):
        for start in reversed(seen.setdefault(word, [])[-3:]):
            phrase, period, end = words[start:at], at - start, at
            while words[end : end + period] == phrase:
                end += period
            if end - at >= (2 * period if period < 3 else period):
                return found[at - 1].end(), found[end - 1].end()
        seen[word].append(at)
    stutter = _STUTTER.search(text)
    return (stutter.end(1), stutter.end()) if stutter else None


def without_loops(text: str, source: str) -> str:
    """The text with each repeated phrase said once, unless the source repeats itself as well."""
    loop = _first_loop(text)
    if not loop or _first_loop(source):
        return text
    while loop:
        text = text[: loop[0]] + text[loop[1] :]
        loop = _first_loop(text)
    return text


def without_invented(text: str, source: str) -> tuple[str, int]:
    """The text without the placeholders, tags and code that the model made up; and their count."""
    if not HAS_SYNTAX.search(text if text.isascii() else SLOTS.sub("x", text)):
        return text, 0
    count = 0
    while invented := [
        span
        for span in find_protected(SLOTS.sub("x", text))
        if span.text not in source
        if _NO_SPELLING.search(span.text) or not _SPELLING.fullmatch(span.text)
    ]:
        count += len(invented)
        for start, end, kind, *_ in reversed(invented):
            words = LETTERS.findall(text[start:end]) if kind == "literal" else []
            text = f"{text[:start]} {' '.join(words + SLOTS.findall(text[start:end]))} {text[end:]}"
    if "\ufffd" in text and "\ufffd" not in source:  # bytes that are no character
        return text.replace("\ufffd", ""), count + 1
    return text, count


def _is_other_script(word: str) -> bool:
    return word.isalpha() and min(word) > "\u024f"


def _written_for(index: int, alignment: Alignment) -> Span | None:
    """Where the target has a word that attends mostly to the source token at `index`, if any."""
    target = alignment.target
    evidence = alignment.weights[:, index] * [token.isalpha() for token in target.texts]
    if alignment.is_guess or evidence.max(initial=0) <= _IS_STAND_IN:
        return None
    first = last = int(evidence.argmax())
    # In a script without spaces, each character of the word is a token.
    touch = [before[1] == after[0] for before, after in pairwise(target.spans)]
    while first and touch[first - 1] and evidence[first - 1] > _IS_STAND_IN:
        first -= 1
    while last < len(touch) and touch[last] and evidence[last + 1] > _IS_STAND_IN:
        last += 1
    return target.spans[first][0], target.spans[last][1]


def _with_slot(text: str, token: str, stand_in: str, alignment: Alignment) -> tuple[str, bool]:
    """The text with a missing slot where the alignment puts it, and whether its stand-in was lost.

    A stand-in that was only transliterated, as Tom to Том, was not lost, nor was an & that was
    spelled out.
    """
    target, index = alignment.target, alignment.source.texts.index(token)
    if not SLOTS.match(stand_in) and (word := _written_for(index, alignment)):
        start, end = word
        if not (stand_in.isalpha() and text[start].islower()):  # A name would have a capital.
            is_transliterated = stand_in.isalpha() and _is_other_script(text[start:end])
            return text[:start] + token + text[end:], not (is_transliterated or stand_in == "&")
    if index == 0:
        gap = 1 if text.startswith(("¿", "¡")) else 0
    else:
        has_stop = len(target) > 0 and target.texts[-1] in ".?!"
        gap = alignment.boundary(index, 0, len(target) - 1 if has_stop else len(target))
    place = target.spans[gap][0] if gap < len(target) else len(text)
    return f"{text[:place]} {token} {text[place:]}", True


def _set_apart(text: str, token: str, template: str, is_placeholder: bool) -> str:
    """Put a space beside a slot where something clings to it that would change its span."""
    before, _, after = text.partition(token)
    # An address takes in any punctuation but the last, and a placeholder only letters and digits.
    joins = "(?<![A-Za-z\\d])$", "(?![A-Za-z\\d])"
    clear = joins if is_placeholder else (_CLEAR_BEFORE, _CLEAR_AFTER)
    if not re.search(clear[0], before[-4:]) and before[-1] + token not in template:
        before += " "
    if not re.match(clear[1], after) and token + after[0] not in template:
        after = f" {after}"
    return before + token + after


def _without_echo(text: str, token: str, term: str, template: str) -> str:
    """Cut the words of a glossary's term that the model, having seen it, wrote beside its slot."""
    words = [
        w for w in term.split() if w.lower() not in template.lower() and (len(w) > 3 or w.isupper())
    ]
    if not words:
        return text
    echo = rf"(?<!\w)(?:{'|'.join(map(re.escape, words))})(?!\w)"
    return re.sub(rf"(?i)(?:{echo} ?)*{token}(?:\.? ?{echo})*", token, text)


def with_each_span(
    text: str,
    template: str,
    spans: Sequence[Protected],
    stand_ins: Sequence[str],
    align: Callable[[str], Alignment],
) -> tuple[str, int]:
    """The text with each span's slot in it and standing clear, and the number that were lost."""
    lost = 0
    for i, stand_in in enumerate(stand_ins):
        if slot(i) in template and slot(i) not in text:
            text, was_lost = _with_slot(text, slot(i), stand_in, align(text))
            lost += was_lost
    for i, span in enumerate(spans):
        if span.kind == "term":
            text = _without_echo(text, slot(i), span.text, template)
        elif span.kind in ("literal", "placeholder") and span.text[-1] not in "};":
            text = _set_apart(text, slot(i), template, span.kind != "literal")
    return text, lost


def tidied(text: str) -> str:
    """The text without the stray spaces and empty brackets that repairs leave."""
    text = " ".join(re.sub(r"\(\s*\)", " ", text).split())
    return re.sub(r"(?<=[(¿¡]) | (?=[,.?!)]+(?: |$))", "", text)
