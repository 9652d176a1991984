"""What an install asks for: its requirements, their hashes, and any index that its files set.

The installer reads the same files itself, and is the one to judge their syntax.
"""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from client_plugin.installers.arguments import Arguments
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.files import decode, read_saved
from tierwheel.requirements import MAX_FILE_BYTES, logical_lines

_HASH = re.compile(r"--has?h?[=\s]+[\"']?(\w+:\w+)")
_PYLOCK = re.compile(r"(.*pylock(?:\.[^.]+)?\.toml)(?:\[.*\]|:.*)?")
_PROJECT_FILE = re.compile(r".*\.(toml|py|cfg)")


class Wanted(NamedTuple):
    """A requirement, path or URL as it was written. Hashes are `algorithm:digest`."""

    text: str
    hashes: frozenset[str] = frozenset()
    is_constraint: bool = False


@dataclass
class Request:
    # The installer's arguments.
    words: list[str]
    wanted: list[Wanted] = field(default_factory=list)
    # The wheels that lock files name.
    locked_files: list[str] = field(default_factory=list)
    # (file and line, URL) of each index that a file sets.
    indexes: list[tuple[str, str]] = field(default_factory=list)
    source_only: set[str] = field(default_factory=set)
    hash_options: set[str] = field(default_factory=set)
    # Some requirements are in a form that only the installer reads, such as a dependency group.
    is_open_ended: bool = False
    has_local_sources: bool = False
    has_editables: bool = False

    @property
    def needs_index(self) -> bool:
        """Whether it is certain that pip can change nothing unless the index answers."""
        # Only a path, a URL or an archive's name holds one of these.
        is_local = re.compile(r"^\.|[/\\@]|\.(whl|zip|t[abglx]\w+)").search
        is_plain = not any(
            is_local(wanted.text) for wanted in self.wanted if not wanted.is_constraint
        )
        return is_plain and not (self.is_open_ended or self.has_local_sources or self.locked_files)

    @property
    def requires_hashes(self) -> bool:
        implied = any(wanted.hashes for wanted in self.wanted)
        return "require-hashes" in self.hash_options or (implied and not self.hash_options)


def read_request(arguments: Arguments, fetch: Callable[[str], bytes], scratch: Path) -> Request:
    reader = _Reader(Request(list(arguments.words)), fetch, scratch)
    reader.request.wanted += map(Wanted, arguments.requirements)
    reader.take_options(arguments, parent="")
    return reader.request


class _Reader:
    def __init__(self, request: Request, fetch: Callable[[str], bytes], scratch: Path) -> None:
        self.request = request
        self.fetch = fetch
        self.scratch = scratch
        self.seen: set[tuple[str, bool]] = set()

    def take_options(self, options: Arguments, parent: str) -> None:
        request = self.request
        request.wanted += (Wanted(text) for text in options.values("editable"))
        request.has_local_sources |= bool(options.values("find-links") + options.values("editable"))
        request.has_editables |= bool(options.values("editable"))
        request.source_only.update(*(names.split(",") for names in options.values("no-binary")))
        request.hash_options.update(filter(options.is_on, ("require-hashes", "no-require-hashes")))
        for name in options.values("requirement"):
            self.take_file(_locate(name, parent), is_constraint=False)
        for name in options.values("constraint") + options.values("overrides"):
            self.take_file(_locate(name, parent), is_constraint=True)
        request.is_open_ended |= options.is_on("only-deps")
        for name in options.values("group") + options.values("requirements-from-script"):
            request.is_open_ended = True
            if _PYLOCK.fullmatch(name):
                self.take_file(name, is_constraint=True)

    def take_file(self, name: str, *, is_constraint: bool) -> None:
        if (name, is_constraint) in self.seen:
            return
        self.seen.add((name, is_constraint))
        if lock := _PYLOCK.fullmatch(name):
            self.take_lock(lock[1], is_constraint)
        elif _PROJECT_FILE.fullmatch(name):
            self.request.is_open_ended = True
        else:
            for number, line in logical_lines(decode(self.read(name))):
                self.take_line(line, name, number, is_constraint)

    def take_line(self, line: str, file: str, number: int, is_constraint: bool) -> None:
        place = f"{file}, line {number}"
        if not line.startswith("-"):
            text = re.split(r"\s-", line, maxsplit=1)[0].strip()
            hashes = frozenset(_HASH.findall(line[len(text) :].lower()))
            self.request.wanted.append(Wanted(text, hashes, is_constraint))
            return
        try:
            options = Arguments(shlex.split(line, posix=os.name == "posix"))
        except (ValueError, UsageError) as error:
            raise TierwheelError(f"{place} cannot be read: {error}") from error
        if options.is_on("no-index"):
            raise TierwheelError(
                f"{place} says --no-index, so no tier could be installed. Remove that line"
            )
        for url in options.values("index-url") + options.values("extra-index-url"):
            self.request.indexes.append((place, url))
        self.take_options(options, file)

    def take_lock(self, name: str, is_constraint: bool) -> None:
        from client_plugin.locks import parse_lock

        for package in parse_lock(self.read(name), name):
            self.request.locked_files += package.files
            self.request.wanted.append(Wanted(package.requirement, package.hashes, is_constraint))

    def read(self, name: str) -> bytes:
        if _is_web(name):
            return self.fetch(name)
        data = read_saved(name, MAX_FILE_BYTES)
        if name == "-" or name.startswith("/dev/") or not Path(name).is_file():
            self.stand_in_for_pipe(name, data)
        return data

    def stand_in_for_pipe(self, name: str, data: bytes) -> None:
        """A pipe can be read only once, so the installer gets a copy."""
        copy = self.scratch / f"piped-{len(self.seen)}.txt"
        copy.write_bytes(data)
        words = self.request.words
        for at, word in enumerate(words):
            flag = word.removesuffix(name)
            is_its_flag = re.fullmatch(r"-\w*[rc]|--(req|con|over)[\w-]*=?", flag or words[at - 1])
            if word.endswith(name) and is_its_flag:
                words[at] = f"{flag}{copy}"


def _is_web(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def _locate(name: str, parent: str) -> str:
    if name.lower().startswith("file:"):
        from urllib.request import url2pathname

        return url2pathname(urlsplit(name).path)
    if _is_web(name) or _is_web(parent):
        return urljoin(parent, name)
    return os.path.normpath(Path(parent).parent / name) if parent else name
