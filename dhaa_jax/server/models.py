"""The models that are served, and which one a request's languages or its text call for."""

import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from langcodes import Language

from dhaa_jax.errors import DhaaError
from dhaa_jax.server.protocol import Detection, Refusal, ServedLanguage
from dhaa_jax.storage.lookup import PIVOT, installed_models, model_folder, parse_pair
from dhaa_jax.storage.model_folder import MANIFEST
from dhaa_jax.text.languages import language_tag, same_language
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.translation.detection import LanguageDetector
from dhaa_jax.translation.options import preset_for
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.pool import PipelinePool
from dhaa_jax.translation.routes import (
    installed_routes,
    pivot_between,
    pivoted_pairs,
    route_folders,
)

_TIMING_WINDOW = 10_000  # characters
# LibreTranslate's older codes, which its clients still send, and the code that it has for Filipino.
_ALIASES = {"pb": "pt-BR", "zt": "zh-Hant", "fil": "tl"}
_LISTED_IN_AN_ERROR = 20


@dataclass(eq=False)
class ServedModel:
    """A direction, which is served by one model or through English by two `legs`.

    The `route` has a `model` unless there are legs. `seconds` is one thread's time for a character
    at speed 1.
    """

    route: Any
    source: str
    target: str
    legs: tuple["ServedModel", ...] = ()
    seconds: float = 1e-5
    _timed: int = 0

    def note_time(self, seconds: float, characters: int) -> None:
        """Update the moving average in `seconds`. The first measurement replaces the default."""
        self._timed = min(self._timed, _TIMING_WINDOW) + characters
        self.seconds += (seconds - characters * self.seconds) / max(1, self._timed)

    @property
    def models(self) -> list[Any]:
        """The one or two models, each a `Model` or the `ModelSummary` that describes it."""
        return [served.route.model for served in self.legs or [self]]

    @property
    def speeds(self) -> list[float]:
        """The speeds of the model's presets that are faster than its default settings."""
        presets = () if self.legs else self.route.model.speed_presets
        return [preset.speed for preset in presets if preset.speed > 1]

    def speed_of(self, asked: float | None) -> float:
        """The speed of the preset that a request for the speed `asked` gets."""
        if asked is None:
            return 1.0
        if self.legs:
            raise DhaaError("a direction that goes through English has no speed presets")
        return preset_for(self.route.model, asked).speed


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


def _through_english(first: ServedModel, second: ServedModel) -> ServedModel:
    pair = first.source, second.target
    return ServedModel(pivot_between(first.route, second.route, pair), *pair, (first, second))


def open_served(name: str, engine: str) -> ServedModel:
    """Load MODEL, or MODEL@SRC,TGT to name its languages, with one thread for each batch."""
    path, at, named = name.rpartition("@")
    if not (at and named.count(",") == 1):
        path, named = name, ""
    if path.startswith("auto-") and not model_folder(path):
        raise DhaaError("a request's source may be auto; name no model to serve all of them")
    first, *rest = (Pipeline.load(f, engine=engine, threads=1) for f in route_folders(path))
    stated = parse_pair(path) if rest else first.model.languages.names
    source, target = map(language_code, named.split(",") if named else stated or ("", ""))
    if not source or not target:
        raise DhaaError(f"{path} does not name two known languages; give them, as in {path}@en,fr")
    if rest:
        legs = ServedModel(first, source, PIVOT), ServedModel(rest[0], PIVOT, target)
        return _through_english(*legs)
    return ServedModel(first, source, target)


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
        self._by_source: dict[str, dict[str, ServedModel]] = {code: {} for code in self._codes}
        for model in served:
            self._by_source[model.source][model.target] = model
        self._detector = LanguageDetector(self._codes, self._vocabularies)

    def _vocabularies(self, source: str) -> Iterator[Vocabulary]:
        return (served.models[0].vocabulary for served in self._by_source[source].values())

    def languages(self) -> list[ServedLanguage]:
        """The answer of /languages."""
        return [
            {"code": code, "name": language_name(code), "targets": list(self._by_source[code])}
            for code in self._codes
        ]

    def detect(self, text: str, sources: Collection[str] = ()) -> list[Detection]:
        """The served languages, likeliest first. If the text's own is not served, that one leads.

        `sources` are the languages that can be translated; by default, those of all the models.
        """
        sources = sources or [code for code, models in self._by_source.items() if models]
        return [
            {"language": language_code(code) or code, "confidence": round(100 * chance, 1)}
            for code, chance in self._detector.rank(text, sources).items()
        ]

    def candidates(self, source: str, target: str) -> dict[str, ServedModel]:
        """The models that may serve a request, by their source language.

        There are several only if the source is `auto`, and none if it is the target language.
        """
        by_source = {}
        for code, models in self._by_source.items():
            if closest := _closest(target, tuple(models)):
                by_source[code] = models[closest]
        if source == "auto" and by_source:
            return by_source
        if closest := _closest(source, tuple(by_source)):
            return {closest: by_source[closest]}
        if (closest := _closest(source, self._codes)) and closest == _closest(target, self._codes):
            return {}
        offered = ", ".join(f"{m.source} to {m.target}" for m in self.all[:_LISTED_IN_AN_ERROR])
        if len(self.all) > _LISTED_IN_AN_ERROR:
            offered += ", and more under /languages"
        raise Refusal(400, f"that direction is not served; this server has {offered}")


def _installed_versions() -> dict[Path, tuple[int, int]]:
    """Each installed model's folder, with what changes when the model is replaced."""
    versions = {}
    for folder in installed_models().values():
        with suppress(OSError):  # It may be removed at any moment.
            status = (folder / MANIFEST).stat()
            versions[folder] = status.st_ino, status.st_mtime_ns
    return versions


class InstalledModels:
    """Every installed model, and every pair through English. The pool loads each on first use.

    Calling it gives the models of that moment, so pulling or removing one needs no restart.
    """

    def __init__(self, pool: PipelinePool) -> None:
        self._pool, self._lock = pool, threading.Lock()
        self._versions = _installed_versions()
        self._models = self._serve({})

    def _serve(self, unchanged: dict[Path, ServedModel]) -> Models:
        served: dict[tuple[str, str], ServedModel] = {}
        for tags, route in installed_routes(self._pool).items():
            source, target = (language_code(tag) or tag for tag in tags)
            model = unchanged.get(route.model.folder) or ServedModel(route, source, target)
            served.setdefault((source, target), model)
        if not served:
            raise DhaaError("no model can be served; get one, as in: dhaa pull en-es")
        pivots = (
            _through_english(served[source, PIVOT], served[PIVOT, target])
            for source, target in pivoted_pairs(served)
        )
        return Models([*served.values(), *pivots])

    def __call__(self) -> Models:
        """The models that are installed now. Those that have not changed stay loaded."""
        with self._lock:
            if (versions := _installed_versions()) != self._versions:
                same = dict(versions.items() & self._versions.items())
                direct = (served for served in self._models.all if not served.legs)
                unchanged = {
                    m.route.model.folder: m for m in direct if m.route.model.folder in same
                }
                self._models, self._versions = self._serve(unchanged), versions
            return self._models
