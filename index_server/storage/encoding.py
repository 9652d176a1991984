"""Documents as JSON that a newer server may have added to. docs/reference/store.md has the rules.

A field that this server does not know is set aside on reading, and put back on writing.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from index_server.errors import NeedsUpgrade

T = TypeVar("T")

# Ends the name of a field that no server may ignore.
MUST_UNDERSTAND = "!"
MAX_DEPTH = 64

# By the path of the record that has them.
UnknownFields = Mapping[tuple[str, ...], dict[str, Any]]


def decode(key: str, content: bytes, kind: type[T]) -> tuple[T, UnknownFields]:
    with suppress(msgspec.ValidationError):  # Nearly every document takes this quick way.
        return msgspec.json.decode(content, type=kind), {}
    stored = msgspec.json.decode(content)
    check_depth(stored)
    value = msgspec.convert(_known_part(key, stored, inspect.type_info(kind)), kind)
    return value, {
        path: unknown
        for path, known, fields in _records(value, stored)
        if (unknown := {name: fields[name] for name in fields if name not in known})
    }


def check_depth(stored: object) -> None:
    """What only just decodes would overflow the stack of whoever writes or shows it."""
    level = [stored]
    for _ in range(MAX_DEPTH):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def encode(value: object, *unknown: UnknownFields) -> bytes:
    """Where two of `unknown` have the same field, the later one counts."""
    if not any(unknown):
        return msgspec.json.encode(value)
    stored = msgspec.to_builtins(value)
    for path, _, fields in _records(value, stored):
        for each in unknown:
            fields.update(each.get(path, {}))
    return msgspec.json.encode(stored)


def _known_part(key: str, stored: Any, kind: inspect.Type) -> Any:
    match kind, stored:
        case inspect.StructType(fields=fields), dict():
            known = {field.encode_name: field.type for field in fields}
            if needed := [n for n in stored if n.endswith(MUST_UNDERSTAND) and n not in known]:
                raise NeedsUpgrade(key, f"the field {needed[0]!r}")
            return {n: _known_part(key, stored[n], known[n]) for n in stored if n in known}
        case inspect.DictType(value_type=inner), dict():
            return {name: _known_part(key, each, inner) for name, each in stored.items()}
        case inspect.VarTupleType(item_type=inner), list():
            return [_known_part(key, each, inner) for each in stored]
        case inspect.UnionType(types=types), _:
            return reduce(lambda part, inner: _known_part(key, part, inner), types, stored)
        case ((inspect.EnumType(cls=values) | inspect.LiteralType(values=values)), str() | int()):
            if stored not in list(values):
                raise NeedsUpgrade(key, f"the value {stored!r}")
    return stored


def _records(
    value: object, stored: Any, *path: str
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], dict[str, Any]]]:
    """Each record within a value: its path, the names of its known fields, and its JSON object."""
    if isinstance(value, msgspec.Struct):
        known = value.__struct_encode_fields__
        yield path, known, stored
        for name, each in zip(known, msgspec.structs.astuple(value), strict=True):
            if name in stored:
                yield from _records(each, stored[name], *path, name)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from _records(each, stored[name], *path, name)
    elif isinstance(value, tuple):
        for each, fields in zip(value, stored, strict=True):
            if isinstance(each, msgspec.Struct):
                yield from _records(each, fields, *path, str(msgspec.structs.astuple(each)[0]))
