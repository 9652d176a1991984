"""Reads `uv.lock`, `pylock.toml`, `poetry.lock`, `pdm.lock` and requirements files."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tierwheel.errors import InvalidDistribution, TierwheelError
from tierwheel.files import decode, read_saved
from tierwheel.index.pages import listed_name
from tierwheel.locks.model import ALWAYS, Dependency, Lock, LockedPackage, LockKind, filename_in
from tierwheel.ranking import ListedFile
from tierwheel.requirements import MAX_FILE_BYTES, PATH_OR_URL, Line, is_web, read_lines

MAX_LOCK_BYTES = 64 * 1024**2

_Table = dict[str, Any]
_EDITABLE = re.compile(r"(?:-e|--editable)[=\s]*(.+)")
_INDEX = re.compile(r"(?:^|\s)(?:-i|--index-url)[=\s]*[\"']?([^\s\"']+)")


def is_lock(name: str) -> bool:
    """And not a requirements file. Rye calls those requirements.lock."""
    return name.lower().endswith((".toml", ".lock")) and not Path(name).match("requirements*.lock")


def read_lock(name: str) -> Lock:
    """`-` is standard input."""
    if name == "-" or is_lock(name):
        return parse_lock(read_saved(name, MAX_LOCK_BYTES), name)
    return _requirements_in(name)


def parse_lock(data: bytes, name: str) -> Lock:
    try:
        table = tomllib.loads(decode(data))
        if kind := _kind_of(table):
            return _lock(table, kind, Path(name))
        reason = "it states no lock format"
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        reason = f"it is not TOML: {error}"
    except (KeyError, TypeError, AttributeError):
        reason = "its packages cannot be read"
    raise TierwheelError(
        f"{name} is not a lock file ({reason}). "
        "Name a uv.lock, pylock.toml, poetry.lock, pdm.lock or requirements.txt"
    )


def _kind_of(table: _Table) -> LockKind | None:
    if "lock-version" in table:
        return LockKind.PYLOCK
    if "metadata" in table:
        return LockKind.PDM if "lock_version" in table["metadata"] else LockKind.POETRY
    return LockKind.UV if "requires-python" in table else None


def _lock(table: _Table, kind: LockKind, path: Path) -> Lock:
    # Before its format 2, Poetry kept the files in one table at the end.
    apart = table.get("metadata", {}).get("files", {})
    entries = table.get("package") or table.get("packages", [])
    # pdm repeats a package for each of its extras.
    plain = (each for each in entries if not isinstance(each.get("extras"), list))
    packages = [_package(each, apart, kind, path.parent) for each in plain]
    environments = list(map(str, table.get("supported-markers") or table.get("environments", ())))
    lock = Lock(path, kind, packages, str(table.get("requires-python", "")), environments)
    if kind is not LockKind.UV:
        return lock
    manifest = table.get("manifest", {})
    at_root = [each.name for each in packages if Path(each.source or "/") == path.parent.absolute()]
    members = [{"name": name} for name in manifest.get("members", at_root)]
    needs = _needs({ALWAYS: members}, manifest.get("dependency-groups", {}))
    workspace = LockedPackage("", "", needs=needs)
    conflicts = [
        [(each["package"], each.get("extra") or f"group {each.get('group')}") for each in parts]
        for parts in table.get("conflicts", ())
    ]
    return replace(lock, workspace=workspace, conflicts=conflicts)


def _package(entry: _Table, apart: _Table, kind: LockKind, folder: Path) -> LockedPackage:
    name, origin = str(entry["name"]), entry.get("source", {})
    entries = [*entry.get("wheels", []), *entry.get("files", []), *apart.get(name, [])]
    entries += [entry[key] for key in ("sdist", "archive") if key in entry]
    marker = entry.get("marker", entry.get("markers", ""))
    if isinstance(marker, dict):  # Poetry's, by group.
        marker = " or ".join(f"({each})" for each in marker.values())
    source, subdirectory = _source_in(entry)
    index = (
        entry.get("index") or origin.get("registry") or ("" if source else origin.get("url", ""))
    )
    package = LockedPackage(
        name,
        str(entry.get("version", "")),
        [file for each in entries for file in _file(each, name, folder)],
        frozenset(f"{a}:{digest}" for each in entries for a, digest in _digests(each).items()),
        str(marker),
        str(index),
        source if not source or "://" in source else str(folder.absolute() / source),
        subdirectory or ".",
        is_virtual="virtual" in origin,
        goes_by_order=kind is LockKind.PYLOCK,
    )
    if kind is not LockKind.UV:
        return package
    extras = {ALWAYS: entry.get("dependencies", []), **entry.get("optional-dependencies", {})}
    return replace(package, needs=_needs(extras, entry.get("dev-dependencies", {})))


def _needs(extras: _Table, groups: _Table) -> dict[str, list[Dependency]]:
    def dependency(entry: _Table) -> Dependency:
        name, version, marker = entry["name"], entry.get("version", ""), entry.get("marker", "")
        return Dependency(str(name), str(version), str(marker), [*map(str, entry.get("extra", ()))])

    # An extra may have a group's name.
    parts = extras | {f"group {name}": entries for name, entries in groups.items()}
    return {part: list(map(dependency, entries)) for part, entries in parts.items()}


def _source_in(entry: _Table) -> tuple[str, str | None]:
    """Where it comes from, if not from an index, and its folder in there."""
    origin = entry.get("source", {})
    match entry:
        case {"vcs": {"url": url, "commit-id": commit} as vcs}:
            return f"git+{url}@{commit}", vcs.get("subdirectory")
        case {"source": {"type": "git", "url": url, "resolved_reference": commit}}:
            return f"git+{url}@{commit}", origin.get("subdirectory")
        case {"git": url, "revision": commit}:
            return f"git+{url}@{commit}", entry.get("subdirectory")
        case {"source": {"git": locked}}:
            address, _, commit = locked.partition("#")
            url, _, query = address.partition("?")
            return f"git+{url}@{commit}", parse_qs(query).get("subdirectory", ["."])[0]
        case {"source": {"type": "legacy"}}:
            return "", None
    for table in (entry.get("directory", {}), entry.get("archive", {}), origin, entry):
        for key in ("editable", "directory", "virtual", "path", "url"):
            if isinstance(table.get(key), str):
                return table[key], table.get("subdirectory")
    return "", None


def _file(entry: _Table, project: str, folder: Path) -> Iterator[ListedFile]:
    url = (folder.absolute() / entry["path"]).as_uri() if "path" in entry else entry.get("url", "")
    with suppress(InvalidDistribution):  # An archive may have any name.
        name = listed_name(filename_of(entry), canonicalize_name(project))
        yield ListedFile(name, digests=_digests(entry), url=url)


def filename_of(entry: _Table) -> str:
    keys = ("name", "file", "filename", "url", "path")
    return filename_in(next(filter(None, map(entry.get, keys)), ""))


def _digests(entry: _Table) -> dict[str, str]:
    algorithm, _, digest = entry.get("hash", "").partition(":")
    return {algorithm: digest} if digest else dict(entry.get("hashes", {}))


def _requirements_in(name: str) -> Lock:
    def read(file: str) -> bytes:
        if is_web(file):
            raise TierwheelError(f"{name} includes {file}, which can change. Keep a copy instead")
        return read_saved(file, MAX_FILE_BYTES)

    lines = list(read_lines([(name, False)], read))
    options = [line.text for line in lines if line.text.startswith("-")]
    *_, index = ["", *_INDEX.findall(" ".join(options))]
    pins = [_required(line) for line in lines if line.is_constraint and line.text[0] != "-"]
    constrained, packages = {pin.project: pin.version for pin in pins}, []
    for line in (line for line in lines if not line.is_constraint):
        if editable := _EDITABLE.fullmatch(line.text):
            line = line._replace(text=editable[1].strip("\"'"))
        if not line.text.startswith("-"):
            package = _required(line)
            version = package.version or constrained.get(package.project, "")
            packages.append(replace(package, version=version, index=index))
    return Lock(Path(name), LockKind.REQUIREMENTS, packages, constraints=[p.line for p in pins])


def _required(line: Line) -> LockedPackage:
    """A relative path stays so, since pip reads it from where it runs."""
    place = Path(line.place.rpartition(", line ")[0])
    found = LockedPackage("", "", hashes=line.hashes, line=line.text, place=place)
    if PATH_OR_URL.match(line.text):
        address, _, marker = (part.strip() for part in line.text.partition(";"))
    else:
        try:
            requirement = Requirement(line.text)
        except InvalidRequirement:
            message = f"{line.place} is not a requirement like numpy==2.3.0. Correct it"
            raise TierwheelError(message) from None
        exact = [s.version for s in requirement.specifier if s.operator in ("==", "===")]
        version = next((each for each in exact if "*" not in each), "")
        found = replace(found, name=requirement.name, version=version)
        address, marker = requirement.url or "", str(requirement.marker or "")
    address, _, fragment = address.partition("#")
    stated = {key: values[0] for key, values in parse_qs(fragment).items()}
    return replace(
        found,
        name=found.name or stated.get("egg", ""),
        marker=marker,
        source=re.sub(r"\[[^]]*\]$", "", address),
        subdirectory=stated.get("subdirectory", "."),
    )
