"""Choosing, among the languages that have a model, the one that a text is in."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any

from dhaa_jax.model.model import Languages
from dhaa_jax.text.identify import language_probabilities
from dhaa_jax.text.languages import same_language
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.text.words import LETTERS
from dhaa_jax.translation.protocol import Route
from dhaa_jax.translation.results import LineResult, copied_line

# The prior odds of a language, against one that can be translated. A word or two say little about
# their language, and without these priors "Hello" is Breton.
_PRIOR_KNOWN, _PRIOR_OTHER = 0.2, 0.02


class LanguageDetector:
    """Ranks the languages with the tags `codes`.

    `vocabularies` gives those of the models that read a language. They tell its scripts apart.
    """

    def __init__(
        self, codes: Iterable[str], vocabularies: Callable[[str], Iterable[Vocabulary]]
    ) -> None:
        self._vocabularies, labels = vocabularies, language_probabilities("")
        # The identifier's label for each language, or None if it does not know that one.
        self._labels = {
            code: code
            if code in labels
            else next((k for k in labels if same_language(k, code.partition("-")[0])), None)
            for code in codes
        }
        counts = Counter(self._labels.values())
        self._tied = {code for code, label in self._labels.items() if counts[label] > 1}

    def _coverage(self, code: str, text: str) -> int:
        """How many of a text's characters a language's model knows."""
        return max((len(set(text) & v.characters) for v in self._vocabularies(code)), default=0)

    def rank(self, text: str, sources: Collection[str]) -> dict[str, float]:
        """Each language's chance, likeliest first, after the text's own if it is none of them.

        `sources` are the languages that can be translated, which a short text is taken to be in.
        """
        likelihoods, known = language_probabilities(text), set(self._labels.values())
        # Labels of three letters are mostly dialects, such as Nigerian Pidgin beside English.
        other = next(label for label in likelihoods if label not in known and len(label) == 2)
        # A language that the identifier does not know may be any that is not among ours.
        odds = {
            code: likelihoods[label or other] * (1 if code in sources else _PRIOR_KNOWN)
            for code, label in self._labels.items()
        }
        rest = _PRIOR_OTHER * sum(p for label, p in likelihoods.items() if label not in known)
        total, best = sum(odds.values()) + rest, max(odds.values())
        if _PRIOR_OTHER * likelihoods[other] > best:
            odds[other] = _PRIOR_OTHER * likelihoods[other]
        coverage = {code: self._coverage(code, text) for code in self._tied if odds[code] == best}
        ranked = sorted(odds, key=lambda code: (-odds[code], -coverage.get(code, 0)))
        return {code: odds[code] / total for code in ranked}


class AutoSource(Route):
    """A route that gives each line to the route for its language. Threads may share it.

    `routes` lead into the language `target`, and are keyed by the tags of their sources.
    """

    def __init__(self, routes: dict[str, Route], target: str, detector: LanguageDetector) -> None:
        self.routes, self._target, self._detector = routes, target, detector
        self.languages = Languages(("", target))

    def detect(self, text: str) -> str:
        """The tag of a text's language, which may have no route."""
        return next(iter(self._detector.rank(text, self.routes)))

    def why_not(self, language: str) -> str:
        """Say why a text in a language with no route is not translated."""
        from langcodes import Language

        name = Language.get(language).display_name()
        if language == self._target:
            return f"seems to be in {name} already"
        return f"seems to be in {name}, which needs: dhaa pull {language}-{self._target}"

    def _copied(self, line: str, language: str | None) -> LineResult:
        if language is None or language == self._target:
            return copied_line(line, language and "target language")
        return copied_line(line, "untranslated")._replace(notices=(self.why_not(language),))

    def results(self, lines: list[str], **options: Any) -> list[LineResult]:
        """See `Route.results`."""
        if not lines:  # Such a call is made to have bad options refused.
            return next(iter(self.routes.values())).results(lines, **options)
        by_language: dict[str | None, list[int]] = {}
        for index, line in enumerate(lines):
            language = self.detect(line) if LETTERS.search(line) else None
            by_language.setdefault(language, []).append(index)
        results: dict[int, LineResult] = {}
        for language, indices in by_language.items():
            group = [lines[index] for index in indices]
            if language and language in self.routes:
                found = self.routes[language].results(group, **options)
            else:
                found = [self._copied(line, language) for line in group]
            for index, result in zip(indices, found, strict=True):
                results[index] = result._replace(language=language)
        return [results[index] for index in range(len(lines))]

    def record(self, result: LineResult, with_n_best: bool) -> Any:
        """See `Route.record`. The record also has the `language` that was detected."""
        return {**result.record(with_n_best), "language": result.language}
