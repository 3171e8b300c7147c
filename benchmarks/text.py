"""What text handling is worth, against `plain`, on each kind of input that it is for."""

import re
import statistics
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from dhaa_jax.corpus.pair_file import Pair
from dhaa_jax.corpus.readers import read_corpus
from dhaa_jax.evaluation.scores import score_text
from dhaa_jax.evaluation.timing import time_alternately
from dhaa_jax.translation.translator import Translator

Translate = Callable[[list[str]], list[str]]
Measure = Callable[[Translate], tuple[float, int]]  # gives a score, and what it is a score of

_COMMON_WORDS, _TIMED_LINES, _LONGEST_LINE = 1000, 500, 400
_TAGGED = re.compile(r"<(?!code)(\w+)>([^<]+)</\1>")
# These patterns are independent of the package's scanner, so that they can judge it.
_PUNCTUATION = ".,;:!?¿¡\"'“”‘’«»()[]…"
_IS_SYNTAX = re.compile(r"[%${}\\=@#/_\d]")
_ALTERNATIVES = re.compile(r"[A-Za-z]+(?:/[A-Za-z]+)+")  # words, as in "date/time"
_ENDING = re.compile(r"['’]s$|(?<=\d)(?:st|nd|rd|th|(?:-[a-z]+)+)$")


def _pairs(specs: list[str]) -> list[Pair]:
    return [pair for spec in specs for pair in read_corpus(spec).pairs]


def _lone_words(
    words: dict[str, set[str]], form: Callable[[str], str], translate: Translate
) -> tuple[float, int]:
    """The percentage of words whose translation a dictionary has."""
    found = zip(words.values(), translate(list(map(form, words))), strict=True)
    return 100 * statistics.mean(text.lower() in senses for senses, text in found), len(words)


def _common_words(options: Namespace) -> dict[str, set[str]]:
    """The commonest source words of the corpus that the dictionaries have, with their senses."""
    senses = defaultdict(set)
    for word, sense in _pairs(options.dictionaries):
        senses[word].add(sense.lower())
    sources = (source for source, _ in read_corpus(options.data).pairs)
    counts = Counter(word for source in sources for word in re.findall(r"\b[a-z]{3,}\b", source))
    common = [word for word, _ in counts.most_common() if word in senses]
    return {word: senses[word] for word in common[:_COMMON_WORDS]}


def _bare(text: str) -> str:
    """The lower-case words without tags, with a space at each end."""
    words = re.findall(r"\w+", re.sub("<[^>]*>", "", text).lower())
    return f" {' '.join(words)} "


def _tags(pairs: list[Pair], translate: Translate) -> tuple[float, int]:
    """The percentage of tags that enclose just what the human translation's do.

    A tag can be judged if those words occur once in each translation, and are not the source's.
    """
    judged = []
    for (source, reference), text in zip(pairs, translate([s for s, _ in pairs]), strict=True):
        ours = {(tag, _bare(inside)) for tag, inside in _TAGGED.findall(text)}
        for tag, inside in _TAGGED.findall(reference):
            words = _bare(inside)
            is_once = _bare(text).count(words) == _bare(reference).count(words) == 1
            if is_once and words not in _bare(source):
                judged.append((tag, words) in ours)
    return 100 * statistics.mean(judged or [0]), len(judged)


def _with_the_same_tags(pairs: list[Pair]) -> list[Pair]:
    def names(text: str) -> list[str]:
        return sorted(tag for tag, _ in _TAGGED.findall(text))

    return [(s, t) for s, t in pairs if len(s) < _LONGEST_LINE and names(s) == names(t) != []]


def _tokens(messages: list[str], translate: Translate) -> tuple[float, int]:
    """The percentage of tokens with a digit or a syntax character that come through unchanged."""
    kept = []
    for message, text in zip(messages, translate(messages), strict=True):
        for token in re.sub(r"</?[a-z][^<>]*>", " ", message).split():
            token = _ENDING.sub("", token.strip(_PUNCTUATION)).strip(_PUNCTUATION)
            if _IS_SYNTAX.search(token) and not _ALTERNATIVES.fullmatch(token):
                kept.append(token in text)
    return 100 * statistics.mean(kept or [0]), len(kept)


def _score(metric: str, pairs: list[Pair], translate: Translate) -> tuple[float, int]:
    sources, references = map(list, zip(*pairs, strict=True))
    return score_text(translate(sources), references)[metric], len(pairs)


def _corpus_measures(news: str, messages: str | None) -> dict[str, Measure]:
    measures: dict[str, Measure] = {"news, BLEU": partial(_score, "bleu", _pairs([news]))}
    if messages:
        pairs = _pairs([messages])
        labels = [pair for pair in pairs if pair[0].isalpha()]
        longer = [pair for pair in pairs if not pair[0].isalpha()]
        measures["messages, chrF"] = partial(_score, "chrf", longer)
        measures["one-word labels, chrF"] = partial(_score, "chrf", labels)
    return measures


def _measures(options: Namespace) -> dict[str, Measure]:
    measures = _corpus_measures(options.news, options.messages)
    if options.dictionaries:
        words = _common_words(options)
        measures["a lone word is right, %"] = partial(_lone_words, words, str)
        measures["the same with a capital, %"] = partial(_lone_words, words, str.capitalize)
    for spec in options.tagged or ():
        pairs = _with_the_same_tags(_pairs([spec]))
        measures[f"a tag is around the right words, {Path(spec).stem}, %"] = partial(_tags, pairs)
    if options.programs:
        messages = list(dict.fromkeys(source for source, _ in _pairs(options.programs)))
        measures["a token that is no word is kept, %"] = partial(_tokens, messages)
    return measures


def _compared(model: str, measures: dict[str, Measure]) -> dict[str, Any]:
    translator, results = Translator.load(model), {}
    for name, measure in measures.items():
        (handled, count), (plain, _) = (
            measure(partial(translator.translate, plain=plain)) for plain in (False, True)
        )
        results[name] = {"count": count, "handled": handled, "plain": plain}
    return results


def text(options: Namespace) -> dict[str, Any]:
    """Score each model on each kind of input that is given, at the default settings."""
    measures = {options.model: _measures(options)}
    measures |= {model: _corpus_measures(*corpora) for model, *corpora in options.also or ()}
    return {Path(model).name: _compared(model, each) for model, each in measures.items()}


def text_time(options: Namespace) -> dict[str, Any]:
    """Time greedy search on one thread. Each round has new lines, so no cache has seen them."""
    translator = Translator.load(options.model, threads=1)
    lines = [source for source, _ in _pairs([options.news])]
    size = min(_TIMED_LINES, max(1, len(lines) // (options.rounds + 1)))
    starts = {plain: iter(range(0, len(lines), size)) for plain in (False, True)}

    def translate(plain: bool) -> None:
        start = next(starts[plain])
        translator.translate(lines[start : start + size], beam=1, plain=plain)

    times = time_alternately({plain: partial(translate, plain) for plain in starts}, options.rounds)
    handled, plain = (times[plain]["seconds"] for plain in (False, True))
    ratios = [a / b for a, b in zip(handled, plain, strict=True)]
    return {"handled": statistics.median(ratios), "low": min(ratios), "high": max(ratios)}
