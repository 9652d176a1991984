"""How `release` and `rollback` end: with the lock, and with what existing hosts must run."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from builder.inputs.recipes.locking import own_location
from builder.inputs.recipes.model import Project
from builder.releasing.relocking import relock, stale_in
from tierwheel.index.client import IndexClient
from tierwheel.locks.model import LockKind

_PIP = ["pip", "install", "--force-reinstall"]
_PIP_READS = (LockKind.PYLOCK, LockKind.REQUIREMENTS)


@dataclass(frozen=True)
class Ending:
    lock: str | None = None
    # The packages that the lock is, or was, behind the index in.
    behind: Sequence[str] = ()
    is_updated: bool = False
    # For the user to run: on the lock, and on each host that has the packages already.
    lock_command: str | None = None
    host_commands: Sequence[str] = ()

    def lines(self) -> Iterator[str]:
        behind = ", ".join(self.behind)
        if self.is_updated:
            yield f"{self.lock} is updated for {behind}, and no version has moved. Commit it."
        elif behind:
            yield f"{self.lock} is behind the index for {behind}."
        if self.lock_command:
            yield f"To update it, run:\n  {self.lock_command}"
        if self.host_commands:
            yield "An existing environment keeps the wheel that it has. To replace that, run there:"
            yield from (f"  {command}" for command in self.host_commands)

    def to_json(self) -> dict[str, object]:
        lock = {"path": self.lock, "behind": self.behind, "updated": self.is_updated}
        return {"lock": lock | {"command": self.lock_command}, "on_hosts": self.host_commands}


def update_lock(
    project: Project | None, names: Iterable[str], changed: Mapping[str, str], client: IndexClient
) -> Ending:
    """`changed` has the version of each project whose wheels have just changed."""
    index = client.access.plain_url
    if not project:
        return Ending(host_commands=[_by_version(changed, index, is_uvs=False)])
    stale = list(stale_in(project, names, client))
    command = relock(project, stale, client) if stale else None
    behind = {each.locked.project: each.locked.version for each in stale}
    commands = list(_replacing(project, behind | dict(changed), index))
    path = os.path.relpath(project.lock.path)
    return Ending(path, sorted(behind), bool(stale) and not command, command, commands)


def _replacing(project: Project, versions: Mapping[str, str], index: str) -> Iterator[str]:
    """To run at the project's root. What the lock has no hashes of comes by its version."""
    lock = project.lock
    start = lock.path.read_bytes()[:300]
    is_uvs = lock.kind is LockKind.UV or b"by uv" in start or b'created-by = "uv"' in start
    hashed = [name for name in sorted(versions) if any(each.hashes for each in lock.named(name))]
    # To install from the lock would put these folders in place of their published wheels.
    folders = [each for each in lock.packages if own_location(each, project.root)]
    own = [each.project for each in folders if not each.name or each.project in project.rebuilt]
    if lock.kind is not LockKind.UV and (own or lock.kind not in _PIP_READS):
        hashed = []
    again = [f"--reinstall-package={name}" for name in hashed]
    file = ["--index-url", index, "-r", os.path.relpath(lock.path, project.root)]
    if hashed and lock.kind is LockKind.UV:
        spared = [f"--no-install-package={name}" for name in own]
        yield shlex.join(["uv", "sync", "--locked", "--inexact", *again, *spared])
    elif hashed:
        installer = ["uv", "pip", "install", *again] if is_uvs else _PIP
        yield shlex.join([*installer, *file])
    if others := {name: version for name, version in versions.items() if name not in hashed}:
        yield _by_version(others, index, is_uvs=is_uvs)


def _by_version(versions: Mapping[str, str], index: str, *, is_uvs: bool) -> str:
    installer = ["uv", "pip", "install", "--reinstall"] if is_uvs else _PIP
    pins = (f"{name}=={versions[name]}" for name in sorted(versions))
    return shlex.join([*installer, "--no-deps", "--index-url", index, *pins])
