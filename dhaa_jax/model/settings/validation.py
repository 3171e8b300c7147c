"""Checking users' settings against a msgspec schema, with errors that name each bad key."""

import difflib
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import inspect

from dhaa_jax.errors import DhaaError

S = TypeVar("S", bound=msgspec.Struct)

_BOOLEANS = dict.fromkeys(("1", "1.0", "on", "t", "true", "y", "yes"), True)
_BOOLEANS |= dict.fromkeys(("0", "0.0", "off", "f", "false", "n", "no"), False)
_TYPE_NAMES = {
    inspect.IntType: "an integer",
    inspect.FloatType: "a finite number",
    inspect.BoolType: "true or false",
    inspect.StrType: "text",
    inspect.NoneType: "null",
    inspect.DictType: "a section of 'key: value' lines",
}
_CONSTRAINTS = {
    "ge": "greater than or equal to",
    "gt": "greater than",
    "le": "at most",
    "lt": "less than",
    "multiple_of": "a multiple of",
    "min_length": "of length at least",
    "pattern": "that matches",
}


def _describe(info: inspect.Type) -> str:
    """A type and its limits in words, such as "an integer greater than 0"."""
    if isinstance(info, inspect.UnionType):
        return ", or ".join(map(_describe, info.types))
    if isinstance(info, inspect.LiteralType):
        return "one of " + ", ".join(map(repr, info.values))
    limits = ((words, getattr(info, name, None)) for name, words in _CONSTRAINTS.items())
    text = " and ".join(f"{words} {limit}" for words, limit in limits if limit is not None)
    if isinstance(info, inspect.VarTupleType):
        return f"a list {text}".strip() + f" (each {_describe(info.item_type)})"
    return f"{_TYPE_NAMES.get(type(info), 'a list')} {text}".strip()


def _error(key: str, message: object) -> DhaaError:
    return DhaaError(f"{key}: {message}" if key else str(message))


def _convert(hint: Any, value: Any, key: str) -> Any:
    """Convert the value of the setting `key` to the type `hint`, or raise a `DhaaError`."""
    info = inspect.type_info(hint)
    if isinstance(info, inspect.StructType):
        return _section(hint, value, key)
    bare = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    given, parts = value, get_args(bare)
    kinds = set(map(type, info.types if isinstance(info, inspect.UnionType) else [info]))
    if isinstance(info, inspect.DictType) and isinstance(value, dict):
        value = {
            _convert(parts[0], name, key): _convert(parts[1], item, f"{key}.{name}")
            for name, item in value.items()
        }
    elif isinstance(info, inspect.VarTupleType) and isinstance(value, list | tuple):
        value = [_convert(parts[0], item, f"{key}.{i}") for i, item in enumerate(value)]
    elif inspect.BoolType in kinds:
        value = _BOOLEANS.get(str(value).lower(), value)
    with suppress(ValueError, TypeError, OverflowError, msgspec.ValidationError):
        is_number = inspect.FloatType in kinds and value is not None
        value = float(value) if is_number else value  # PyYAML reads 1e-3 as a string
        if not is_number or math.isfinite(value):
            return msgspec.convert(value, hint)
    raise _error(key, f"expected {_describe(info)} (got {given!r})")


def _section(kind: type[S], settings: Any, key: str) -> S:
    """Build a struct. Its `parsers`, if it has any, first read the fields that they name."""
    if not isinstance(settings, Mapping):
        raise _error(key, f"expected a section of 'key: value' lines (got {settings!r})")
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    for name in settings:
        if name not in fields:
            close = difflib.get_close_matches(str(name), fields, n=1)
            known = f"the keys here are {', '.join(fields)}"
            hint = f"did you mean '{close[0]}'?" if close else known
            raise _error(key, f"unknown key '{name}'; {hint}")
    values, errors = {}, []
    for name, field in fields.items():
        path, value = f"{key}.{name}".lstrip("."), settings.get(name)
        try:
            if value is not None and (parse := getattr(kind, "parsers", {}).get(name)):
                value = parse(value)
            if name in settings:
                values[name] = _convert(field.type, value, path)
            elif field.required:
                errors.append(f"{path}: this key is required")
        except DhaaError as error:
            errors.append(str(error))
        except (ValueError, msgspec.ValidationError) as error:
            errors.append(f"{path}: {error} (got {value!r})")
    if errors:
        raise DhaaError("; ".join(errors))
    try:
        return kind(**values)
    except ValueError as error:
        raise _error(key, error) from None


def validate(kind: type[S], settings: Mapping[str, Any], place: str) -> S:
    """Build `kind` from nested settings. An error begins with `place` and names each bad key."""
    try:
        return _section(kind, settings, "")
    except DhaaError as error:
        raise DhaaError(f"{place}: {error}") from None
