"""The models that are served, and which one a request's languages or its text call for."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from langcodes import Language

from dhaa_jax.errors import DhaaError
from dhaa_jax.server.protocol import Detection, Refusal, ServedLanguage
from dhaa_jax.text.identify import language_probabilities
from dhaa_jax.text.languages import language_tag, same_language
from dhaa_jax.translation.options import preset_for
from dhaa_jax.translation.pipeline import Pipeline

_TIMING_WINDOW = 10_000  # characters
# LibreTranslate's older codes, which its clients still send, and the code that it has for Filipino.
_ALIASES = {"pb": "pt-BR", "zt": "zh-Hant", "fil": "tl"}
# The prior odds of a language, against one that can be translated. A word or two say little about
# their language, and without these priors "Hello" is Breton.
_PRIOR_SERVED, _PRIOR_OTHER = 0.2, 0.02


@dataclass(eq=False)
class ServedModel:
    """A model and its languages. `seconds` is one thread's time for a character at speed 1."""

    pipeline: Pipeline
    source: str
    target: str
    seconds: float = 1e-5
    _timed: int = 0

    def note_time(self, seconds: float, characters: int) -> None:
        """Update the moving average in `seconds`. The first measurement replaces the default."""
        self._timed = min(self._timed, _TIMING_WINDOW) + characters
        self.seconds += (seconds - characters * self.seconds) / max(1, self._timed)

    @property
    def speeds(self) -> list[float]:
        """The speeds of the model's presets that are faster than its default settings."""
        return [preset.speed for preset in self.pipeline.model.speed_presets if preset.speed > 1]

    def speed_of(self, asked: float | None) -> float:
        """The speed of the preset that a request for the speed `asked` gets."""
        return 1.0 if asked is None else preset_for(self.pipeline.model, asked).speed


@lru_cache(1024)
def language_code(name: str) -> str | None:
    """The code that LibreTranslate has for a language's tag or name, such as pt-BR or zh-Hans."""
    if not (tag := language_tag(_ALIASES.get(name.lower(), name))):
        return None
    chinese = (code for code in ("zh-Hans", "zh-Hant") if same_language(tag, code))
    return next(chinese, _ALIASES.get(tag, tag))


def language_name(code: str) -> str:
    """The English name of a language."""
    return str(Language.get(code, normalize=False).display_name())


def open_served(name: str, engine: str) -> ServedModel:
    """Load MODEL, or MODEL@SRC,TGT to name its languages, with one thread for each batch."""
    path, at, named = name.rpartition("@")
    if not (at and named.count(",") == 1):
        path, named = name, ""
    pipeline = Pipeline.load(path, engine=engine, threads=1)
    names = named.split(",") if named else pipeline.model.languages.names or ("", "")
    source, target = map(language_code, names)
    if not source or not target:
        raise DhaaError(f"{path} does not name two known languages; give them, as in {path}@en,fr")
    return ServedModel(pipeline, source, target)


@lru_cache(1024)
def _closest(name: str, codes: tuple[str, ...]) -> str | None:
    """The code that serves a requested language: its own, or one that differs only in region."""
    if not (asked := language_code(name)):
        return None
    matches = [code for code in codes if same_language(code, asked)]
    return min(matches, key=lambda code: (code != asked, len(code)), default=None)


class Models:
    """The served models: at most one for each pair of source and target languages."""

    def __init__(self, served: list[ServedModel]) -> None:
        if len({(model.source, model.target) for model in served}) < len(served):
            raise DhaaError("two of the models have the same languages; serve one of them")
        self.all = served
        self._codes = tuple(dict.fromkeys(c for m in served for c in (m.source, m.target)))
        # The identifier's label for each served language, or None if it does not know that one.
        labels = language_probabilities("")
        self._labels = {
            code: next((k for k in labels if same_language(k, code.partition("-")[0])), None)
            for code in self._codes
        }

    def languages(self) -> list[ServedLanguage]:
        """The answer of /languages."""
        return [
            {
                "code": code,
                "name": language_name(code),
                "targets": [model.target for model in self.all if model.source == code],
            }
            for code in self._codes
        ]

    def detect(self, text: str, sources: Collection[str] = ()) -> list[Detection]:
        """The served languages by their chance, after the text's language if that is not served.

        `sources` are the languages that can be translated; by default, those of all the models.
        """
        sources = sources or {model.source for model in self.all}
        likelihoods, served = language_probabilities(text), set(self._labels.values())
        # Labels of three letters are mostly dialects, such as Nigerian Pidgin beside English.
        other = next(label for label in likelihoods if label not in served and len(label) == 2)
        # A served language that the identifier does not know may be any that is not served.
        odds = {
            code: likelihoods[label or other] * (1 if code in sources else _PRIOR_SERVED)
            for code, label in self._labels.items()
        }
        rest = _PRIOR_OTHER * sum(p for label, p in likelihoods.items() if label not in served)
        total = sum(odds.values()) + rest
        if _PRIOR_OTHER * likelihoods[other] > max(odds.values()):
            odds[language_code(other) or other] = _PRIOR_OTHER * likelihoods[other]
        ranked = sorted(odds, key=lambda code: (-odds[code], -self._coverage(code, text)))
        return [{"language": c, "confidence": round(100 * odds[c] / total, 1)} for c in ranked]

    def _coverage(self, code: str, text: str) -> int:
        """How many of a text's characters a language's model knows, which tells scripts apart."""
        vocabularies = (m.pipeline.model.vocabulary for m in self.all if m.source == code)
        return max((len(set(text) & v.characters) for v in vocabularies), default=0)

    def candidates(self, source: str, target: str) -> dict[str, ServedModel]:
        """The models that may serve a request, by their source language.

        There are several only if the source is `auto`, and none if it is the target language.
        """
        by_source = {}
        for code in self._codes:
            models = {model.target: model for model in self.all if model.source == code}
            if closest := _closest(target, tuple(models)):
                by_source[code] = models[closest]
        if source == "auto" and by_source:
            return by_source
        if closest := _closest(source, tuple(by_source)):
            return {closest: by_source[closest]}
        if (closest := _closest(source, self._codes)) and closest == _closest(target, self._codes):
            return {}
        offered = ", ".join(f"{model.source} to {model.target}" for model in self.all)
        raise Refusal(400, f"that direction is not served; this server has {offered}")
