"""Reading settings that earlier releases stored, with the meaning that they had then.

A run or study pins the presets that it began with, and under the name `DEFAULTS` it also pins
the defaults that have ever changed. Those that a folder lacks were as in `FORMER_DEFAULTS`.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from dhaa_jax.model.settings.schema import override

Presets: TypeAlias = dict[str, dict[str, Any]]
"""The raw settings of each preset, by name."""

DEFAULTS = "<defaults>"
FORMER_DEFAULTS = {
    "train.momentum": 0.0,
    "train.orthogonal": False,
    "train.weight_decay": 0.0,
    "data.rules_version": 1,
}


def with_defaults(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of nested settings in which each dotted key that is left out has its default."""
    missing = {}
    for key, value in defaults.items():
        name, _, field = key.partition(".")
        section = settings.get(name, {})
        if isinstance(section, dict) and field not in section:
            missing[key] = value
    return override(settings, missing)


def migrate_inherited(settings: dict[str, Any]) -> dict[str, Any]:
    """Unpack a `model.inherited` that is JSON in a string. Validation refuses any other string."""
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        return override(settings, {"model.inherited": json.loads(settings["model"]["inherited"])})
    return settings


def migrate_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Complete the settings of a stored run, model or result, which lack the keys added since."""
    return with_defaults(migrate_inherited(settings), FORMER_DEFAULTS)


def format_2_presets() -> Presets:
    """The presets that format 2 shipped. They never change."""
    return dict(json.loads(Path(__file__).with_name("format_2_presets.json").read_bytes()))


def migrate_presets(presets: Presets | None) -> Presets:
    """Complete a run's or study's pinned presets. Formats 1 and 2 pinned none: give None."""
    presets = format_2_presets() if presets is None else presets
    return presets | {DEFAULTS: FORMER_DEFAULTS | presets.get(DEFAULTS, {})}
