"""Turns YAML or JSON values into dataclasses, checking each against its annotation, and back."""

import dataclasses
import functools
import hashlib
import json
import math
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from kinesic.errors import KinesicError, unknown

T = TypeVar("T")

FORMAT_VERSION = 1
MAX_DEPTH, MAX_SETTINGS = 32, 1_000_000

Count = Annotated[int, "a whole number from 1", lambda value: value >= 1]
Whole = Annotated[int, "a whole number from 0", lambda value: value >= 0]
Positive = Annotated[float, "a number above 0", lambda value: value > 0]
Weight = Annotated[float, "a number from 0", lambda value: value >= 0]
Fraction = Annotated[float, "a number from 0 to below 1", lambda value: 0 <= value < 1]

_WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false", type(None): "null"}
# For each stored dataclass, by key: the field, and whether it was added after format 1.
_FORMATS: dict[type, dict[str, tuple[dataclasses.Field[Any], bool]]] = {}
_hints = functools.cache(functools.partial(get_type_hints, include_extras=True))


def check_version(path: Path, version: int) -> None:
    """Refuse a file from a later format than this release reads."""
    if version > FORMAT_VERSION:
        raise KinesicError(
            f"{path} has format version {version}, and this kinesic reads up to {FORMAT_VERSION}. "
            "Upgrade kinesic to open it."
        )


def check_nesting(value: Any, where: object) -> None:
    """Refuse settings that are nested too deeply to be copied, or that YAML's aliases make endless."""
    pending = [(value, 0)]
    for value, depth in pending:
        if depth > MAX_DEPTH or len(pending) > MAX_SETTINGS:
            limits = f"{MAX_DEPTH} levels and {MAX_SETTINGS:,} values"
            raise KinesicError(f"{where} is nested too deeply, or repeats itself. The limits are {limits}.")
        if isinstance(value, Mapping):
            pending += [(each, depth + 1 + str(key).count(".")) for key, each in value.items()]
        elif isinstance(value, list | tuple):
            pending += [(each, depth + 1) for each in value]


def file_format(keys: str, *, added: str = "", **renamed: str) -> Callable[[type[T]], type[T]]:
    """Declare how a dataclass is stored, so that editing its fields cannot change a file unnoticed.

    Args:
        keys: Those of format 1, which are always written, in this order.
        added: Later keys. One is left out while it has its default, so that it changes no other file.
        renamed: The key of each field that is named otherwise.
    """

    def declare(kind: Any) -> Any:
        fields = {renamed.get(each.name, each.name): each for each in dataclasses.fields(kind)}
        if sorted(fields) != sorted([*keys.split(), *added.split()]):
            raise TypeError(f"The fields of {kind.__name__} do not match its file format")
        _FORMATS[kind] = {key: (fields[key], key in added.split()) for key in f"{keys} {added}".split()}
        return kind

    return declare


def to_plain(value: Any) -> Any:
    """Return a value as JSON holds it. A dataclass with no `file_format` is stored by its field names."""
    if isinstance(value, Mapping):
        return {key: to_plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(each) for each in value]
    if not dataclasses.is_dataclass(value):
        return value
    return {
        key: to_plain(getattr(value, field.name))
        for key, (field, added) in _format_of(type(value)).items()
        if not added or getattr(value, field.name) != _default(field)
    }


def digest_of(value: Any, length: int = 16) -> str:
    """Return a name for a value that depends on its stored form alone."""
    return hashlib.sha256(json.dumps(to_plain(value), sort_keys=True).encode()).hexdigest()[:length]


def _format_of(kind: Any) -> dict[str, tuple[dataclasses.Field[Any], bool]]:
    return _FORMATS.get(kind) or {each.name: (each, False) for each in dataclasses.fields(kind)}


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def build(kind: type[T], value: Any, key: str = "") -> T:
    """Turn plain data into `kind`. Errors name the dotted key of the value at fault, below `key`."""
    return cast(T, _convert(kind, value, key))


def _convert(kind: Any, value: Any, key: str) -> Any:
    try:
        return _attempt(kind, value, key)
    except (TypeError, ValueError):
        # YAML takes names such as 01 and no for a number and for false.
        named = kind in (str, tuple[str, ...]) and not isinstance(value, list | dict)
        fix = """ If it is a name, put it in quotes; in a shell, as '"01"'.""" if named else ""
        raise KinesicError(f"{key or 'The file'} must be {_describe(kind)}, not {value!r}.{fix}") from None


def _attempt(kind: Any, value: Any, key: str) -> Any:
    """Convert one value, or raise TypeError or ValueError if it is not of this kind."""
    if kind is Any or (type(value) is kind and kind is not float):
        return value
    # YAML reads 1e-4 as text, so text may stand for a number.
    if kind is float and type(value) in (int, float, str) and math.isfinite(float(value)):
        return float(value)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal and value in arguments:
        return value
    if origin is Annotated and arguments[2](number := _attempt(arguments[0], value, key)):
        return number
    if origin in (Union, types.UnionType):
        for option in arguments:
            try:
                return _attempt(option, value, key)
            except (TypeError, ValueError):
                continue
    if arguments == (str, ...) and isinstance(value, str):
        return (value,)
    if origin is tuple and isinstance(value, list | tuple):
        kinds = [arguments[0]] * len(value) if arguments[-1] is ... else arguments
        return tuple(_convert(each, item, key) for each, item in zip(kinds, value, strict=True))
    if origin is dict and isinstance(value, Mapping):
        return {str(name): _convert(arguments[1], item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, Mapping):
        return _dataclass_of(kind, value, f"{key}." if key else "")
    raise TypeError


def _dataclass_of(kind: Any, values: Mapping[Any, Any], prefix: str) -> Any:
    hints, names = _hints(kind), {stored: field.name for stored, (field, _) in _format_of(kind).items()}
    if extra := [key for key in values if key not in names]:
        raise unknown("key", f"{prefix}{extra[0]}", [*(prefix + key for key in names), *_keys(kind, prefix)])
    return kind(**{names[k]: _convert(hints[names[k]], item, prefix + k) for k, item in values.items()})


def _keys(kind: Any, prefix: str) -> Iterator[str]:
    """Yield the dotted keys of a dataclass and of its sections."""
    for name, hint in _hints(kind).items():
        yield from _keys(hint, f"{prefix}{name}.") if dataclasses.is_dataclass(hint) else [prefix + name]


def _describe(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return str(arguments[1])
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if origin in (Union, types.UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is tuple:
        return "a list" if arguments[-1] is ... else f"a list of {len(arguments)}"
    return _WORDS.get(kind, "a section of keys and values")


def flattened(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of nested sections by their dotted keys."""
    found: dict[str, Any] = {}
    for key, value in section.items():
        found |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return found
