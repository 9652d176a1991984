"""What an install asks for: its requirements, their hashes, and any index that its files set.

The installer reads the same files itself, and is the one to judge their syntax.
"""

import os
import re
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from client_plugin.installers.arguments import Arguments
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.files import read_saved
from tierwheel.requirements import MAX_FILE_BYTES, Line, is_web, read_lines

_PYLOCK = re.compile(r"(.*pylock(?:\.[^.]+)?\.toml)(?:\[.*\]|:.*)?")
# Only a path, a URL or an archive's name holds one of these.
_LOCATION = re.compile(r"^\.|[/\\@]|\.(whl|zip|t[abglx]\w+)")


@dataclass
class InstallRequest:
    # The installer's arguments.
    words: list[str]
    wanted: list[Line] = field(default_factory=list)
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
        is_plain = not any(_LOCATION.search(w.text) for w in self.wanted if not w.is_constraint)
        return is_plain and not (self.is_open_ended or self.has_local_sources or self.locked_files)

    @property
    def requires_hashes(self) -> bool:
        implied = any(wanted.hashes for wanted in self.wanted)
        return "require-hashes" in self.hash_options or (implied and not self.hash_options)

    def take_options(self, options: Arguments, place: str) -> None:
        self.wanted += (Line(text, place) for text in options.values("editable"))
        self.has_local_sources |= bool(options.values("find-links") + options.values("editable"))
        self.has_editables |= bool(options.values("editable"))
        self.source_only.update(*(names.split(",") for names in options.values("no-binary")))
        self.hash_options.update(filter(options.is_on, ("require-hashes", "no-require-hashes")))

    def take_line(self, line: Line) -> None:
        if not line.text.startswith("-"):
            self.wanted.append(line)
            return
        try:
            options = Arguments(shlex.split(line.text, posix=os.name == "posix"))
        except (ValueError, UsageError) as error:
            raise TierwheelError(f"{line.place} cannot be read: {error}") from error
        if options.is_on("no-index"):
            raise TierwheelError(
                f"{line.place} says --no-index, so no tier could be installed. Remove that line"
            )
        for url in options.values("index-url") + options.values("extra-index-url"):
            self.indexes.append((line.place, url))
        self.take_options(options, line.place)

    def take_lock(self, data: bytes, name: str, is_constraint: bool) -> None:
        from tierwheel.locks.reading import parse_lock

        for package in parse_lock(data, name).packages:
            self.locked_files += package.filenames
            self.wanted.append(Line(package.requirement, name, package.hashes, is_constraint))


def read_request(
    arguments: Arguments, fetch: Callable[[str], bytes], scratch: Path
) -> InstallRequest:
    def read(name: str) -> bytes:
        if is_web(name):
            return fetch(name)
        data = read_saved(name, MAX_FILE_BYTES)
        if name == "-" or name.startswith("/dev/") or not Path(name).is_file():
            _stand_in_for_pipe(name, data, request.words, scratch)
        return data

    def read_any(name: str, is_constraint: bool) -> bytes:
        """The lines of a requirements file. Another kind of file is taken here, and has none."""
        if lock := _PYLOCK.fullmatch(name):
            request.take_lock(read(lock[1]), lock[1], is_constraint)
        elif name.endswith((".toml", ".py", ".cfg")):
            request.is_open_ended = True
        else:
            return read(name)
        return b""

    request = InstallRequest(list(arguments.words), [Line(w, "") for w in arguments.requirements])
    request.take_options(arguments, "")
    groups = arguments.values("group") + arguments.values("requirements-from-script")
    request.is_open_ended = bool(groups) or arguments.is_on("only-deps")
    limits = arguments.values("constraint") + arguments.values("overrides")
    limits += filter(_PYLOCK.fullmatch, groups)
    for names, is_constraint in ((arguments.values("requirement"), False), (limits, True)):
        files = [(name, is_constraint) for name in names]
        for line in read_lines(files, partial(read_any, is_constraint=is_constraint)):
            request.take_line(line)
    return request


def _stand_in_for_pipe(name: str, data: bytes, words: list[str], scratch: Path) -> None:
    """A pipe can be read only once, so the installer gets a copy."""
    with tempfile.NamedTemporaryFile(suffix=".txt", dir=scratch, delete=False) as copy:
        copy.write(data)
    for at, word in enumerate(words):
        flag = word.removesuffix(name)
        is_its_flag = re.fullmatch(r"-\w*[rc]|--(req|con|over)[\w-]*=?", flag or words[at - 1])
        if word.endswith(name) and is_its_flag:
            words[at] = f"{flag}{copy.name}"
