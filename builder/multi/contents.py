"""A tier's files, under names that are the same in every tier."""

import posixpath
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from builder.elf import ORIGIN, Elf, is_copied, read_elf, without_hash
from tierwheel.errors import TierwheelError
from tierwheel.files import sha256_of
from tierwheel.wheels.archive import open_archive
from tierwheel.wheels.reader import Wheel


@dataclass(frozen=True)
class Member:
    name: str
    # Where it is unpacked.
    path: Path

    @cached_property
    def sha256(self) -> str:
        return sha256_of(self.path)

    @cached_property
    def elf(self) -> Elf | None:
        elf = read_elf(self.path)
        return elf if elf and elf.is_x86_64 else None

    @property
    def is_library(self) -> bool:
        return bool(self.elf and not self.elf.is_program)

    @property
    def is_copied(self) -> bool:
        return is_copied(self.name)


class Contents(dict[str, Member]):
    """By key: a member's name, without auditwheel's hash."""

    @classmethod
    def unpack(cls, wheel: Wheel, folder: Path) -> "Contents":
        """Of the dist-info, only the entry points decide what runs."""
        folder.mkdir()
        members = []
        with open_archive(wheel.path) as archive:
            for number, member in enumerate(archive.infolist()):
                name = member.filename
                if "glibc-hwcaps" in name.split("/"):
                    raise TierwheelError(
                        f"{wheel.name} picks its code by the CPU already, in {name}. "
                        "Publish it as it is"
                    )
                is_record = name.startswith(f"{wheel.dist_info}/")
                if member.is_dir() or (is_record and not name.endswith("/entry_points.txt")):
                    continue
                # A member's own name never becomes a path.
                with archive.open(member) as source, (folder / str(number)).open("wb") as target:
                    shutil.copyfileobj(source, target)
                members.append(Member(name, folder / str(number)))
        keys = {m.name: without_hash(m.name) if m.is_copied else m.name for m in members}
        uses = Counter(keys.values())
        return cls({keys[m.name] if uses[keys[m.name]] == 1 else m.name: m for m in members})

    def needs(self, member: Member) -> dict[str, str]:
        """The keys of the wheel's libraries that it needs, by the names that it has for them."""
        if not member.elf:
            return {}
        origin = posixpath.dirname(member.name) or "."
        folders = [origin + ORIGIN.sub("", f) for f in member.elf.search_path if ORIGIN.match(f)]
        found = {}
        for needed in member.elf.needed:
            places = (posixpath.normpath(f"{folder}/{needed}") for folder in folders)
            # A copied library may be found through the RPATH of whatever loaded this one.
            keys = [*map(self._key_by_name.get, places), self._copied.get(needed)]
            if key := next(filter(None, keys), None):
                found[needed] = key
        return found

    @cached_property
    def needed_keys(self) -> set[str]:
        return {key for member in self.values() for key in self.needs(member).values()}

    @cached_property
    def _key_by_name(self) -> dict[str, str]:
        return {member.name: key for key, member in self.items()}

    @cached_property
    def _copied(self) -> dict[str, str]:
        return {posixpath.basename(m.name): key for key, m in self.items() if m.is_copied}
