"""The models that are served, and which one a request's languages mean."""

from dataclasses import dataclass
from typing import Any

from langcodes import Language

from dhaa_jax.errors import DhaaError
from dhaa_jax.server.protocol import Refusal
from dhaa_jax.text.languages import language
from dhaa_jax.text.words import LETTERS
from dhaa_jax.translation.options import preset_for
from dhaa_jax.translation.pipeline import Pipeline

_DETECTION_SAMPLE, _TIMING_WINDOW = 2000, 10_000  # characters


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


def open_served(name: str, engine: str) -> ServedModel:
    """Load MODEL, or MODEL@SRC,TGT to name its languages, with one thread for each batch."""
    path, at, named = name.rpartition("@")
    if not (at and named.count(",") == 1):
        path, named = name, ""
    pipeline = Pipeline.load(path, engine=engine, threads=1)
    names = named.split(",") if named else pipeline.model.languages.names or ("", "")
    source, target = (language(one) for one in names)
    if not source or not target or {source, target} & {"source", "target"}:
        raise DhaaError(f"{path} does not name two known languages; give them, as in {path}@en,fr")
    return ServedModel(pipeline, source, target)


def language_name(code: str) -> str:
    """The English name of a language."""
    return str(Language.get(code, normalize=False).display_name())


class Models:
    """The served models: at most one for each pair of source and target languages."""

    def __init__(self, served: list[ServedModel]) -> None:
        self.all = served
        self._words: dict[str, set[str]] = {}
        if len({(model.source, model.target) for model in served}) < len(served):
            raise DhaaError("two of the models have the same languages; serve one of them")
        for model in served:
            known = model.pipeline.model.confidence
            sides = (known.source_words, known.target_words) if known else ((), ())
            for code, words in zip((model.source, model.target), sides, strict=True):
                self._words.setdefault(code, set()).update(word.lower() for word in words)

    def languages(self) -> list[dict[str, Any]]:
        """The answer of /languages."""
        return [
            {
                "code": code,
                "name": language_name(code),
                "targets": [m.target for m in self.all if m.source == code],
            }
            for code in self._words
        ]

    def detect(self, text: str) -> list[dict[str, Any]]:
        """The served languages, by the percentage of the text's words that are common in each."""
        words = LETTERS.findall(text[:_DETECTION_SAMPLE].lower())
        percent = 100 / max(1, len(words))
        found: list[dict[str, Any]] = [
            {"language": code, "confidence": round(percent * sum(w in common for w in words), 1)}
            for code, common in self._words.items()
        ]
        return sorted(found, key=lambda guess: -guess["confidence"])

    def find(self, source: str, target: str, text: str) -> ServedModel:
        """The model for two languages. The source `auto` means the text's likeliest language."""
        by_source = {m.source: m for m in self.all if m.target == language(target)}
        wanted = (
            [g["language"] for g in self.detect(text)] if source == "auto" else [language(source)]
        )
        if found := next((by_source[code] for code in wanted if code in by_source), None):
            return found
        offered = ", ".join(f"{model.source} to {model.target}" for model in self.all)
        raise Refusal(400, f"that direction is not served; this server has {offered}")
