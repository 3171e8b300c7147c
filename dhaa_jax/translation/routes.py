"""Opening what a name stands for: one model, two through English, or all for `auto-en`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.model.model import Languages
from dhaa_jax.storage.lookup import (
    PIVOT,
    find_model,
    installed_models,
    model_folder,
    parse_pair,
    pivot_names,
)
from dhaa_jax.storage.model_folder import ModelSummary
from dhaa_jax.text.languages import Langs, general_code, language_tag, source_language
from dhaa_jax.translation.detection import AutoSource, LanguageDetector
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.pivot import Pivot
from dhaa_jax.translation.pool import PipelinePool, PooledPipeline
from dhaa_jax.translation.protocol import Route

_AUTO = "auto-"


def _tags(codes: Iterable[str]) -> Langs:
    source, target = (language_tag(code) or code for code in codes)
    return source, target


def pivot_between(first: Route, second: Route, tags: Langs) -> Pivot:
    """The route through English that is made of two others."""
    return Pivot(first, second, Languages(tags, source_language(tags)))


def installed_routes(pool: PipelinePool) -> dict[Langs, PooledPipeline]:
    """A route for each installed model, by the tags of its languages. No model is loaded.

    A model's name gives its languages if it is a pair, and such a model goes before any other.
    """
    routes: dict[Langs, PooledPipeline] = {}
    for name, folder in sorted(installed_models().items(), key=lambda m: not parse_pair(m[0])):
        try:
            model = ModelSummary(folder)
        except DhaaError as error:
            warn(f"{name} is left out: {error}")
            continue
        codes = parse_pair(name) or model.languages.names
        if codes and all(map(language_tag, codes)):
            routes.setdefault(_tags(codes), PooledPipeline(pool, model))
    return routes


def pivoted_pairs(pairs: Iterable[Langs]) -> list[Langs]:
    """The pairs that are not among these, but that two of them serve through English."""
    direct = dict.fromkeys(pairs)
    sources = [source for source, target in direct if target == PIVOT != source]
    targets = [target for source, target in direct if source == PIVOT != target]
    return [(s, t) for s in sources for t in targets if s != t and (s, t) not in direct]


def _open_auto(code: str, engine: str, threads: int | None) -> AutoSource:
    direct, target = installed_routes(PipelinePool(engine, threads)), language_tag(code) or code
    if all(t != target for _, t in direct):
        target = language_tag(general_code(code)) or code
    routes: dict[str, Route] = {s: route for (s, t), route in direct.items() if t == target}
    for source in (source for source, t in pivoted_pairs(direct) if t == target):
        legs = direct[source, PIVOT], direct[PIVOT, target]
        routes[source] = pivot_between(*legs, (source, target))
    if not routes:
        example = f"{'de' if target == PIVOT else PIVOT}-{code}"
        raise DhaaError(f"no model into {code} is installed; get one, as in: dhaa pull {example}")

    def vocabularies(language: str) -> Iterable[Any]:
        return (route.model.vocabulary for pair, route in direct.items() if pair[0] == language)

    return AutoSource(routes, target, LanguageDetector([*routes, target], vocabularies))


def _auto_target(name: str | os.PathLike[str]) -> str | None:
    text = os.fspath(name)
    pair = text.lower().startswith(_AUTO) and parse_pair(f"{PIVOT}-{text[len(_AUTO) :]}")
    return pair[1] if pair and not model_folder(name) else None


def route_folders(name: str | os.PathLike[str]) -> list[Path]:
    """The folders of the models that a name stands for, in the order in which they are used."""
    if folder := model_folder(name):
        return [folder]
    installed = installed_models()
    if _auto_target(name):
        return list(installed.values())
    pair = parse_pair(name)
    legs = pivot_names(*pair) if pair and pair[0] != pair[1] else []
    if legs and all(leg in installed for leg in legs):
        return [installed[leg] for leg in legs]
    return [find_model(name)]


def open_route(
    name: str | os.PathLike[str], engine: str = "auto", threads: int | None = None
) -> Route:
    """Open a model's folder, a run's best model, an installed pair, or `auto-` and a target."""
    if target := _auto_target(name):
        return _open_auto(target, engine, threads)
    first, *rest = (Pipeline.load(f, engine=engine, threads=threads) for f in route_folders(name))
    return pivot_between(first, rest[0], _tags(parse_pair(name) or ())) if rest else first
