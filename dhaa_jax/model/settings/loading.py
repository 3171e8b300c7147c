"""Settings from presets, YAML files and `--set`."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from dhaa_jax.algorithm.policies import is_user_policy
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.settings.migration import migrate_config_file, migrate_settings
from dhaa_jax.model.settings.schema import (
    Config,
    Section,
    as_dict,
    override,
    validate,
    with_defaults,
)

# RMSprop moves a rare row by about its own length in a step, which would erase a pretrained one.
_WARM_DEFAULTS = {"train.embedding_rate": 0.2}
_PACKAGE = Path(__file__).parents[2]


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses a duplicate key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"'{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, place: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DhaaError(f"{place}{line}: bad YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DhaaError(f"{place}: bad YAML: {str(error).splitlines()[0]}") from None


@cache
def shipped_presets() -> dict[str, dict[str, Any]]:
    """This release's presets, from inside the installed package or from beside it in a clone."""
    folder = next(f for f in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if f.is_dir())
    return {f.stem: _parse(f.read_bytes(), f.stem) for f in sorted(folder.glob("*.yaml"))}


def read_settings(name: str | Path) -> dict[str, Any]:
    """The nested settings that a preset or a YAML file gives, not yet validated."""
    if isinstance(name, str) and name in shipped_presets():
        return shipped_presets()[name]
    file = Path(name)
    if not file.is_file():
        raise DhaaError(f"{name}: no such config file or preset ({', '.join(shipped_presets())})")
    settings = _parse(file.read_bytes(), str(name))
    if not isinstance(settings, dict):
        raise DhaaError(f"{name}: expected settings as 'key: value' lines")
    if file.name == "config.yaml" and _is_stored(file):
        return migrate_settings(settings)
    return migrate_config_file(settings)


def _is_stored(file: Path) -> bool:
    """Whether a config is the copy that a run or a study keeps in its folder."""
    neighbours = {"config.yaml": ["run.json"], "study.yaml": ["results", "runs", "report.md"]}
    return any(file.with_name(name).exists() for name in neighbours.get(file.name, ()))


def policies_named(name: str | None, overrides: Mapping[str, Any]) -> list[str]:
    """The MODULE:FUNCTION policies in the config `name` and in `overrides`, which may be imported.

    The files that a study's experiments name as their `config` are searched too. A config that a
    run or a study has stored is not, since its folder may have come from someone else.
    """
    found: list[str] = []
    seen: dict[str | int, Any] = {}

    def visit(key: str, value: Any) -> None:
        if key == "policy" and is_user_policy(value):
            found.append(value)
        elif key == "config" and isinstance(value, str) and value not in seen:
            seen[value] = value
            file = Path(value)
            if value not in shipped_presets() and file.is_file() and not _is_stored(file):
                visit("", read_settings(file))
        elif isinstance(value, dict) and id(value) not in seen:  # YAML's aliases can loop
            seen[id(value)] = value
            for inner, item in value.items():
                visit(str(inner).rpartition(".")[2], item)

    visit("config", name)
    visit("", dict(overrides))
    return list(dict.fromkeys(found))


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn `section.key=value` strings into a mapping; values are read as YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise DhaaError(f"--set {assignment}: expected key=value, as in train.epochs=4")
        overrides[key.strip()] = _parse(value, f"--set {key}")
    return overrides


def make_config(settings: Mapping[str, Any], name: str | Path) -> Config:
    """Validate nested settings, which came from the preset or file `name`."""
    if settings.get("warm_start"):
        settings = with_defaults(settings, _WARM_DEFAULTS)
    return validate(Config, settings, f"config {name}")


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """Read a preset or YAML file, and apply dotted overrides."""
    return make_config(override(read_settings(name), overrides or {}), name)


def dump_config(config: Section) -> str:
    """YAML that spells out every setting."""
    return yaml.safe_dump(as_dict(config), sort_keys=False, allow_unicode=True)
