"""Reads each kind of value in a recipe. A ValueError continues a sentence about the key."""

import difflib
import re
import shlex
from collections.abc import Iterable
from datetime import timedelta
from pathlib import PureWindowsPath
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from builder.inputs.recipes.placeholders import BUILD_PLACEHOLDERS, names_in
from builder.inputs.recipes.targets import GLIBC_VERSIONS, TargetPattern
from tierwheel.arithmetic import Math
from tierwheel.errors import UsageError
from tierwheel.quantities import parse_duration
from tierwheel.tiers import Tier, in_order, parse_tier
from tierwheel.wheels.specifiers import version_in

_PLATFORM_TAG = re.compile(
    r"(manylinux(1|2010|2014)|(manylinux|musllinux|macosx)_\d+_\d+|linux|win)_[a-z0-9_]+"
)


def nearest(typed: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(typed.lower(), list(choices), n=1, cutoff=0)[0]


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError(f"must be text in quotes, not {value!r}")
    return value.strip()


def texts(value: object) -> tuple[str, ...]:
    """One text stands for a list of one."""
    try:
        return tuple(map(text, value if isinstance(value, list) else [value]))
    except ValueError:
        raise ValueError(f"must be a list of texts in quotes, not {value!r}") from None


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"must be true or false, with no quotes, not {value!r}")
    return value


def fraction(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
        raise ValueError(f"must be a number from 0 to below 1, such as 0.001, not {value!r}")
    return value


def _choices(value: object) -> tuple[str, ...]:
    if not (choices := texts(value)):
        raise ValueError("is empty. Name at least one, or remove the key")
    return tuple(dict.fromkeys(choices))


def tiers(value: object) -> tuple[Tier, ...]:
    return tuple(in_order(parse_tier(name) for item in _choices(value) for name in item.split(",")))


def platforms(value: object) -> tuple[TargetPattern, ...]:
    return tuple(map(TargetPattern.parse, _choices(value)))


def pythons(value: object) -> tuple[str, ...]:
    """`python3.12`, `py312` and `cp312` all become `3.12`. Anything else is a program."""
    spelling = re.compile(r"(?i)(?:python|py|cp)? ?3\.?(\d+t?)")
    named = (f"3.{m[1]}" if (m := spelling.fullmatch(item)) else item for item in _choices(value))
    return tuple(dict.fromkeys(named))


def flags(value: object) -> tuple[str, ...]:
    """A list holds one argument an item; one text is split as a shell would."""
    return tuple(shlex.split(value)) if isinstance(value, str) else texts(value)


def arguments(value: object) -> tuple[str, ...]:
    return flags(value) or _choices([])


def math(value: object) -> Math:
    if (name := text(value).lower()) not in list(Math):
        raise ValueError(f"must be one of: {', '.join(Math)}")
    return Math(name)


def modules(value: object) -> tuple[str, ...]:
    return tuple(pattern.replace("\\", "/").removeprefix("./") for pattern in _choices(value))


def requirements(value: object) -> tuple[str, ...]:
    for line in (lines := texts(value)):
        try:
            Requirement(line)
        except InvalidRequirement:
            raise ValueError(f"holds {line!r}, which is not a requirement like numpy>=2") from None
    return lines


def version(value: object) -> str:
    if not (found := version_in(text(value))):
        raise ValueError(f'must be a version such as "2.14.0", not {value!r}')
    return str(found)


def name(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", found := text(value)):
        raise ValueError(f"must be a project's name, not {value!r}")
    return found


def inner_path(value: object) -> str:
    path = PureWindowsPath(text(value))
    if path.anchor or ".." in path.parts:
        raise ValueError(f"must be a relative path inside the source, not {value!r}")
    return path.as_posix()


def platform_tag(value: object) -> str:
    if not _PLATFORM_TAG.fullmatch(tag := re.sub(r"[-.]", "_", text(value).lower())):
        raise ValueError(f"must be one tag such as manylinux_2_28_x86_64, not {value!r}")
    return tag


def glibc(value: object) -> str:
    typed = str(value) if type(value) is float else text(value)
    if (version := re.sub(r"^(glibc|manylinux)[ _-]?", "", typed.lower()).replace("_", ".")) in (
        GLIBC_VERSIONS
    ):
        return version
    raise UsageError(
        f"there is no toolchain for glibc {typed!r}. Choose the newest of "
        f"{', '.join(GLIBC_VERSIONS)} that is no newer than your oldest host's"
    )


def gcc(value: object) -> str:
    if not re.fullmatch(r"[1-9]\d", major := str(value).strip()):
        raise ValueError(f'must be a major version such as "12", not {value!r}')
    return major


def libraries(value: object) -> tuple[str, ...]:
    for spec in (specs := texts(value)):
        if not re.fullmatch(r"\w[\w.-]*([ =<>!~][\w .,*|=<>!~]+)?", spec):
            raise ValueError(f"holds {spec!r}, which is not a package like libwebp>=1.5")
    return tuple(spec.lower() for spec in specs)


def timeout(value: object) -> timedelta:
    if not (limit := parse_duration("a timeout", text(value))):
        raise UsageError("a timeout of 0 leaves no time. Give one such as 30m")
    return limit


def steps(value: object) -> tuple[str, ...]:
    commands = texts(value)
    _check_placeholders(commands)
    return commands


def environment(value: object) -> dict[str, str]:
    variables = {key: _scalar(key, item) for key, item in table(value).items()}
    for key in variables:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key):
            raise ValueError(f"holds {key!r}, which is not a variable's name")
    _check_placeholders(variables.values())
    return variables


def config_settings(value: object, prefix: str = "") -> dict[str, str | list[str]]:
    """TOML reads an unquoted `cmake.build-type` as nested tables; backends want it whole."""
    settings: dict[str, str | list[str]] = {}
    for key, item in table(value).items():
        if isinstance(item, dict):
            settings |= config_settings(item, f"{prefix}{key}.")
        elif isinstance(item, list):
            settings[prefix + key] = [_scalar(key, part) for part in item]
        else:
            settings[prefix + key] = str(item).lower() if type(item) is bool else _scalar(key, item)
    return settings


def waivers(value: object) -> dict[str, str]:
    try:
        return {text(file): text(reason) for file, reason in table(value).items()}
    except ValueError:
        raise ValueError('must give each file a reason: { "its name" = "why" }') from None


def table(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise ValueError(f'must be a table such as {{ NAME = "value" }}, not {value!r}')
    return value


def tables(value: object) -> list[dict[str, object]]:
    items: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        raise ValueError(f"must be tables, each under its own [[header]], not {value!r}")
    return items


def _scalar(key: str, value: object) -> str:
    # Programs disagree on how to spell true, and 3.10 would become 3.1.
    if type(value) not in (str, int) or "\0" in str(value):
        raise ValueError(f"must give {key} as text in quotes, not {value!r}")
    return str(value)


def _check_placeholders(commands: Iterable[str]) -> None:
    if unknown := names_in(commands) - set(BUILD_PLACEHOLDERS):
        typed = min(unknown)
        raise ValueError(
            f"uses {{{typed}}}, which is no placeholder. Did you mean "
            f"{{{nearest(typed, BUILD_PLACEHOLDERS)}}}? For plain braces, write {{{{{typed}}}}}"
        )
