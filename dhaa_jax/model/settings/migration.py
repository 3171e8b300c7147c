"""The one reader of what earlier releases stored differently in configs, runs and studies.

Each function takes stored data of any format, and returns it in today's form with the meaning that
it had when it was stored. No other module needs to know about an earlier format.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from dhaa_jax.model.settings.schema import override, with_defaults

# The settings whose default has changed. Stored settings that lack one of them had this value.
FORMER_DEFAULTS = {
    "train.momentum": 0.0,
    "train.orthogonal": False,
    "train.weight_decay": 0.0,
    "data.rules_version": 1,
}


def migrate_config_file(settings: dict[str, Any]) -> dict[str, Any]:
    """Read any config file, in which `model.inherited` may be JSON in a string."""
    with suppress(KeyError, TypeError, ValueError, RecursionError):  # Validation reports these.
        return override(settings, {"model.inherited": json.loads(settings["model"]["inherited"])})
    return settings


def migrate_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Read the settings of a run, a model or a study's result, which lack the keys added since."""
    return with_defaults(migrate_config_file(settings), FORMER_DEFAULTS)


def migrate_checkpoint(record: dict[str, Any]) -> dict[str, Any]:
    """Read a checkpoint's record, which lacks the fields added since."""
    return {"settings": {}, "elastic": True, "warm_start": None, "speed_presets": []} | record


def migrate_study(study: dict[str, Any], has_begun: bool) -> dict[str, Any]:
    """Read a study's file, whose `presets` and `defaults` give the settings of its runs.

    A study that began in format 1 or 2 stored neither section, and used the presets of that time.
    Format 4 stored the defaults as one of the presets.
    """
    if has_begun and "presets" not in study:
        shipped_then = Path(__file__).with_name("format_2_presets.json").read_bytes()
        study = study | {"presets": json.loads(shipped_then)}
    presets, defaults = study.get("presets", {}), study.get("defaults", {})
    if not (has_begun or presets or defaults):
        return study
    with suppress(AttributeError, TypeError):  # Validation reports a section that is no mapping.
        defaults = FORMER_DEFAULTS | presets.get("<defaults>", {}) | defaults
    return study | {"defaults": defaults}
