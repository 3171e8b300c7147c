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

_DETECTED_FROM, _REMEMBERED = 2000, 10_000  # characters


@dataclass(eq=False)
class Served:
    """`seconds` is what a character costs one thread at speed 1, as last measured."""

    pipeline: Pipeline
    source: str
    target: str
    seconds: float = 1e-5
    _timed: int = 0

    def note_time(self, seconds: float, characters: int) -> None:
        """Keep the mean over the latest text. The first measurement replaces the guess."""
        self._timed = min(self._timed, _REMEMBERED) + characters
        self.seconds += (seconds - characters * self.seconds) / max(1, self._timed)

    @property
    def speeds(self) -> list[float]:
        """Those of its ladder's rungs that are faster than its default."""
        return [rung.speed for rung in self.pipeline.model.speed_presets if rung.speed > 1]

    def speed_of(self, asked: float | None) -> float:
        """That of the rung which serves this one."""
        return 1.0 if asked is None else preset_for(self.pipeline.model, asked).speed


def open_served(name: str, engine: str) -> Served:
    """MODEL, or MODEL@SRC,TGT to name its languages. Each call takes one thread."""
    path, at, named = name.rpartition("@")
    if not (at and named.count(",") == 1):
        path, named = name, ""
    pipeline = Pipeline.load(path, engine=engine, threads=1)
    names = named.split(",") if named else pipeline.model.languages.names or ("", "")
    source, target = (language(one) for one in names)
    if not source or not target or {source, target} & {"source", "target"}:
        raise DhaaError(f"{path} does not name two known languages; give them, as in {path}@en,fr")
    return Served(pipeline, source, target)


def language_name(code: str) -> str:
    """In English."""
    return str(Language.get(code, normalize=False).display_name())


class Models:
    """At most one for each direction."""

    def __init__(self, served: list[Served]) -> None:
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
        """As /languages gives them."""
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
        words = LETTERS.findall(text[:_DETECTED_FROM].lower())
        found: list[dict[str, Any]] = [
            {
                "language": code,
                "confidence": round(100 * sum(w in own for w in words) / max(1, len(words)), 1),
            }
            for code, own in self._words.items()
        ]
        return sorted(found, key=lambda guess: -guess["confidence"])

    def find(self, source: str, target: str, text: str) -> Served:
        """With `auto`, the likeliest source among those of the models for that target."""
        by_source = {m.source: m for m in self.all if m.target == language(target)}
        wanted = (
            [g["language"] for g in self.detect(text)] if source == "auto" else [language(source)]
        )
        if found := next((by_source[code] for code in wanted if code in by_source), None):
            return found
        offered = ", ".join(f"{model.source} to {model.target}" for model in self.all)
        raise Refusal(400, f"that direction is not served; this server has {offered}")
