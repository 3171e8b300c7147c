"""Cleaning training pairs: splitting paragraphs, and dropping pairs that are not translations."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dhaa_jax.data.corpus.pair_file import Pair, PairFile
from dhaa_jax.text.languages import Langs, source_language
from dhaa_jax.text.numbers import mismatches
from dhaa_jax.text.sentences import sentence_spans

SPLIT = "paragraphs split"
_INNER_STOP = re.compile(r"[.?!]\W*\s|[。？！].")
_TWO_WORDS = re.compile(r"[^\W\d_]\W+[^\W\d_]")
_DIGIT = re.compile(r"\d")
# Short sentences vary more, so some characters are added to both sides before they are compared.
_SLACK, _RATIO, _SENTENCE_RATIO = 15, 1.8, 1.4


@dataclass
class Cleaning:
    """How many pairs each cleaning rule applied to, and the first such pair as an example."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, Pair] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.counts)

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {rule}" for rule, count in self.counts.most_common())

    def note(self, rule: str, pair: Pair) -> None:
        """Count a pair to which a rule applied."""
        self.counts[rule] += 1
        self.examples.setdefault(rule, pair)


def _length_ratio(pair: Pair, median_ratio: float) -> float:
    """The longer side's length over the shorter's, corrected for the corpus's median ratio."""
    source = len(pair[0]) * median_ratio**0.5 + _SLACK
    target = len(pair[1]) / median_ratio**0.5 + _SLACK
    return float(max(source / target, target / source))


def _digits(text: str) -> list[int]:
    """A text's digits, sorted. The first version of the rules compared these, and not values."""
    return sorted(map(unicodedata.decimal, _DIGIT.findall(text)))


def _fault(
    pair: Pair, languages: list[str | None], median_ratio: float, version: int
) -> str | None:
    """The name of the first rule that the pair breaks, or None."""
    source, target = pair
    if source.casefold() == target.casefold() and _TWO_WORDS.search(source):
        return "untranslated"
    if _length_ratio(pair, median_ratio) > _RATIO:
        return "odd length ratio"
    if version == 1:
        return "numbers differ" if _digits(source) != _digits(target) else None
    has_digits = _DIGIT.search(source + target)
    differ = has_digits and mismatches(source, target, (languages[0], languages[1]))
    return "numbers differ" if differ else None


def _sentences(pair: Pair, languages: list[str | None], median_ratio: float) -> list[Pair]:
    """Split a pair into sentences, if its sides have equally many, of matching lengths.

    An unnamed language is split as English is.
    """
    if not all(map(_INNER_STOP.search, pair)):
        return [pair]
    sources, targets = (
        [text[start:end] for start, end in sentence_spans(text, language or "en")]
        for text, language in zip(pair, languages, strict=True)
    )
    parts = list(zip(sources, targets, strict=False))
    matching = all(_length_ratio(part, median_ratio) <= _SENTENCE_RATIO for part in parts)
    return parts if len(sources) == len(targets) and matching else [pair]


def cleaned(
    pairs: Sequence[Pair], langs: Langs | None, report: Cleaning, version: int = 2
) -> PairFile:
    """The sentence pairs that pass a `version` of the rules. The others are noted in `report`."""
    languages = [source_language(langs), source_language(langs[::-1] if langs else None)]
    ratios = np.fromiter((len(target) / len(source) for source, target in pairs), float)
    median_ratio, kept = float(np.median(ratios)) if pairs else 1, PairFile()
    for pair in pairs:
        parts = _sentences(pair, languages, median_ratio)
        if len(parts) > 1:
            report.note(SPLIT, pair)
        for part in parts:
            if fault := _fault(part, languages, median_ratio, version):
                report.note(fault, part)
            else:
                kept.append(part)
    return kept
