"""What text handling is worth, against `plain`, on each kind of input that it is for."""

import re
import statistics
import tempfile
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.commands import FIRST_LINE, TRANSLATE, first_line
from benchmarks.quality import STYLES
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.storage.model_folder import export_model
from dhaa_jax.training.evaluation.scores import score_text
from dhaa_jax.training.evaluation.timing import time_alternately
from dhaa_jax.translation.translator import Translator

Translate = Callable[[list[str]], list[str]]
Measure = Callable[[Translate], tuple[float, int]]  # gives a score, and what it is a score of

_COMMON_WORDS, _SHORT_LINES, _LONGEST_LINE = 1000, 15_000, 400
_RESTYLED_LINES = 200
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


def _restyled(
    change: Callable[[str], str], pairs: list[Pair], translate: Translate
) -> tuple[float, int]:
    """BLEU in lower case, for sources in another style."""
    changed = [(change(source), target.lower()) for source, target in pairs]
    return _score("bleu", changed, lambda sources: [text.lower() for text in translate(sources)])


def _corpus_measures(news: str, messages: str | None) -> dict[str, Measure]:
    pairs = _pairs([news])
    measures: dict[str, Measure] = {"news, BLEU": partial(_score, "bleu", pairs)}
    for style in "in capitals", "with its longest word in capitals":
        measures[f"news {style}, BLEU"] = partial(_restyled, STYLES[style], pairs[:_RESTYLED_LINES])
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


def _ratio(times: dict[bool, dict[str, Any]]) -> dict[str, float]:
    """The time with text handling over that without, round by round."""
    handled, plain = (times[plain]["seconds"] for plain in (False, True))
    ratios = [a / b for a, b in zip(handled, plain, strict=True)]
    return {"handled": statistics.median(ratios), "low": min(ratios), "high": max(ratios)}


def _search_time(model: str, lines: list[str], threads: int, rounds: int) -> dict[str, float]:
    """Each round has new lines, so that no cache has seen them."""
    translator, size = Translator.load(model, threads=threads), max(1, len(lines) // (rounds + 1))
    starts = {plain: iter(range(0, len(lines), size)) for plain in (False, True)}

    def translate(plain: bool) -> None:
        start = next(starts[plain])
        translator.translate(lines[start : start + size], beam=1, plain=plain)

    return _ratio(time_alternately({plain: partial(translate, plain) for plain in starts}, rounds))


def text_time(options: Namespace) -> dict[str, Any]:
    """Time greedy search on news; and on short sentences, and starting, without the word lists."""
    news, short = ([s for s, _ in _pairs([spec])] for spec in (options.news, options.data))
    short = Random(0).sample(short, min(len(short), _SHORT_LINES))
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        bare = f"{folder}/model"
        unlisted = replace(open_model(options.model), words=None, lexicon=None, confidence=None)
        export_model(unlisted, Path(bare))
        cases = {"news": (options.model, news), "short sentences, no word lists": (bare, short)}
        for (name, (model, lines)), threads in product(cases.items(), options.cores):
            label = f"{name}, {threads} thread{'s' * (threads > 1)}"
            results[label] = _search_time(model, lines, threads, options.rounds)
        starts = {
            plain: partial(first_line, [*TRANSLATE, bare, *["--plain"] * plain], FIRST_LINE)
            for plain in (False, True)
        }
        results["start to a first line, no word lists"] = _ratio(
            time_alternately(starts, options.rounds)
        )
    return results
