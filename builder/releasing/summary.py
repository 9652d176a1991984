"""How `release` and `rollback` end: the lock is updated, and the user is told what is left."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from builder.inputs.recipes.model import Project
from builder.publishing.fleet import hosts_of
from builder.releasing.figure import Figure
from builder.releasing.plan import Row, State
from builder.releasing.relocking import Stale, relock, stale_in
from tierwheel.coverage.gaps import python_of
from tierwheel.errors import TierwheelError
from tierwheel.files import decode
from tierwheel.index.access import IndexAccess
from tierwheel.index.client import IndexClient
from tierwheel.locks.model import Lock, LockKind
from tierwheel.tiers import X86_64


@dataclass
class Summary:
    project: Project | None
    rows: Sequence[Row] = ()
    figure: Figure | None = None
    # The packages that the lock is, or was, behind the index in.
    stale: Sequence[Stale] = ()
    is_updated: bool = False
    lock_failure: str | None = None
    # Ours, for a requirements file that does not say so itself.
    unnamed_index: str | None = None
    # For the user to run: the next step, on the lock, and on each host that has the packages.
    next_command: str | None = None
    lock_command: str | None = None
    host_command: str | None = None

    @property
    def lock(self) -> str | None:
        return os.path.relpath(self.project.lock.path) if self.project else None

    @property
    def behind(self) -> list[str]:
        return sorted({each.locked.project for each in self.stale})

    @property
    def has_work(self) -> bool:
        return bool(self.stale or self.having(State.MISSING, State.BUILT))

    def having(self, *outcomes: State) -> list[Row]:
        return [row for row in self.rows if row.outcome in outcomes]

    def lines(self) -> Iterator[str]:
        behind = ", ".join(self.behind)
        if self.is_updated:
            yield f"{self.lock} is updated for {behind}, and no version has moved. Commit it."
            if self.unnamed_index:
                yield f"It names no index, so install it with --index-url {self.unnamed_index}"
        elif behind:
            yield f"{self.lock} is behind the index for {behind}."
        if self.lock_command:
            yield f"To update it, run:\n  {self.lock_command}"
        if self.host_command:
            yield "An existing environment keeps the wheel that it has. To replace that, run there:"
            yield f"  {self.host_command}"
        if self.next_command:
            yield f"Next: {self.next_command}"
        elif not (self.has_work or self.failures or self.host_command):
            yield "Nothing to do."
        if self.figure:
            yield str(self.figure)

    @property
    def failures(self) -> list[str]:
        failed = self.having(State.FAILED)
        found = [f"{r.package} {r.version} for Python {r.python}: {r.reason}" for r in failed]
        return [*found, self.lock_failure] if self.lock_failure else found

    def raise_failures(self) -> None:
        if self.failures:
            raise TierwheelError("; ".join(self.failures))

    def to_json(self) -> dict[str, object]:
        lock = {"path": self.lock, "behind": self.behind, "updated": self.is_updated}
        return {"lock": lock | {"command": self.lock_command}, "on_hosts": self.host_command}

    def update_lock(
        self, names: Iterable[str], client: IndexClient, again: str, *, is_dry_run: bool = False
    ) -> None:
        """A failure is only noted: the index has changed by now, and hosts must be told."""
        try:
            self.stale = list(stale_in(self.project, names, client)) if self.project else ()
            if self.project and self.stale and not is_dry_run:
                self.lock_command = relock(self.project, self.stale, client, again)
                self.is_updated = not self.lock_command
                if (
                    self.project.lock.kind is LockKind.REQUIREMENTS
                    and not self.stale[0].locked.index
                ):
                    self.unnamed_index = client.access.plain_url
        except TierwheelError as error:
            self.lock_failure = str(error)

    def tell_hosts(self, changed: Mapping[str, str], access: IndexAccess) -> None:
        """`changed` has a version of each project whose wheels have just changed.

        The command does not install from the lock, which would bring groups that a host has left
        out, miss its extras, and put the team's own folders in place of their wheels.
        """
        versions = {each.locked.project: each.locked.version for each in self.stale} | dict(changed)
        pins = [pin for name in sorted(versions) for pin in self._pins(name, versions[name])]
        installer = ["pip", "install", "--force-reinstall"]
        if self.project and _is_uvs(self.project):
            installer = ["uv", "pip", "install", "--reinstall"]
        if self.is_updated and self.project and _lends_its_hashes(self.project.lock):
            installer += ["-c", str(self.lock)]
        words = [*installer, "--no-deps", "--index-url", access.plain_url, *pins]
        self.host_command = shlex.join(words) if pins else None

    def _pins(self, name: str, version: str) -> Iterable[str]:
        """A lock may give each Python another version."""
        if not self.project or not (named := self.project.lock.named(name))[1:]:
            return [f"{name}=={version}"]
        return dict.fromkeys(
            f"{locked.requirement}; python_version == '{python_of(host).removesuffix('t')}'"
            for host in hosts_of(self.project.settings)
            for locked in self.project.lock.for_host(host.facts, with_optional=True)
            if locked in named and host.architecture == X86_64
        )


def _lends_its_hashes(lock: Lock) -> bool:
    """As constraints. Those are requirements with no extras, and pip wants a hash for each."""
    is_fit = all(each.hashes and "[" not in each.line for each in lock.packages)
    return is_fit and lock.kind is LockKind.REQUIREMENTS


def _is_uvs(project: Project) -> bool:
    """Its environments then have no pip."""
    start = decode(project.lock.path.read_bytes())[:300]
    return project.lock.kind is LockKind.UV or "by uv" in start or 'created-by = "uv"' in start
