"""Reads requirements files. The installer reads them too, and is the one to judge their syntax."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tierwheel.errors import TierwheelError
from tierwheel.files import decode, read_saved

MAX_FILE_BYTES = 16 * 1024**2

_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")
_INCLUDE = re.compile(r"(?:-([rc])|--(r)equirement|--(c)onstraint)[=\s]*[\"']?(.+?)[\"']?")


def read_requirements(files: Iterable[str]) -> dict[str, SpecifierSet]:
    """The projects that an index must supply, each with the versions that are allowed."""
    asked: set[str] = set()
    allowed: dict[str, SpecifierSet] = {}
    queue = [(os.path.normpath(file), False) for file in files]
    for file, is_constraint in queue:
        for number, line in logical_lines(decode(read_saved(file, MAX_FILE_BYTES))):
            if include := _INCLUDE.fullmatch(line):
                path = os.path.normpath(Path(file).parent / include[4])
                entry = (path, "c" in include.groups()[:3])
                queue += [] if entry in queue else [entry]
            elif requirement := _named_in(line, f"{file}, line {number}"):
                name = canonicalize_name(requirement.name)
                allowed[name] = allowed.get(name, SpecifierSet()) & requirement.specifier
                asked |= set() if is_constraint else {name}
    return {name: allowed[name] for name in asked}


def _named_in(line: str, place: str) -> Requirement | None:
    """None for an option, a path, a URL, and a requirement of another system."""
    if re.match(r"[-.]|[^;\s]*([/\\]|\.whl\b|\.tar\.|\.zip\b)", line):
        return None
    try:
        requirement = Requirement(re.split(r"\s-", line, maxsplit=1)[0])
    except InvalidRequirement:
        raise TierwheelError(f"{place} is not a requirement like numpy>=2. Correct it") from None
    applies = not requirement.marker or requirement.marker.evaluate({"extra": ""})
    return requirement if applies and not requirement.url else None


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines, with continuations joined, comments dropped and ${VARIABLES} filled in."""
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        is_comment = line.lstrip().startswith("#")
        if line.endswith("\\") and not is_comment:
            parts.append(line.strip("\\"))
            continue
        if joined := _COMMENT.sub("", "".join(parts) + ("" if is_comment else line)).strip():
            yield number - len(parts), re.sub(r"\$\{([A-Z0-9_]+)\}", _variable, joined)
        parts.clear()


def _variable(reference: re.Match[str]) -> str:
    return os.environ.get(reference[1]) or reference[0]
