"""`check --lock`: what an installer would take from a lock file, and what is wrong with that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from client_plugin.replacing.catalogue import Catalogue, in_parallel
from client_plugin.replacing.rules import WheelProblem
from tierwheel.index.published import PublishedProject
from tierwheel.locks.model import Lock, LockedPackage, tier_in_name, wheels_among
from tierwheel.ranking import ListedFile
from tierwheel.tiers import BASELINE, Tier
from tierwheel.wheels.tags import dotted, overlap, python_version


class LockFault(NamedTuple):
    package: LockedPackage
    file: str
    problem: WheelProblem
    # The publisher's reason, or the wheel that should be taken.
    detail: str = ""

    def __str__(self) -> str:
        package, reason = self.package, f" ({self.detail})" if self.detail else ""
        # `uv lock` and `uv export` do not ask the index again for a version that they have locked.
        advice = (
            f"Run `tierwheel release`, or lock again (uv needs --refresh-package {package.name})"
        )
        match self.problem:
            case WheelProblem.BLOCKED:
                return f"{package} is blocked{reason}. Lock another version"
            case WheelProblem.ABOVE:
                fault = f"which needs {tier_in_name(self.file)}"
                advice = "Lock against the index's /simple/, whose wheels run on any CPU"
            case WheelProblem.MISORDERED:
                fault = f"which pip takes because it stands before {self.detail}"
            case WheelProblem.BETTER:
                fault = f"and the index has {self.detail}"
            case _:
                fault = f"which is {self.problem}{reason}"
        return f"{package} is locked to {self.file}, {fault}. {advice}"

    def to_json(self) -> dict[str, str]:
        package, tier = self.package, tier_in_name(self.file).name
        entry = {"name": package.name, "version": package.version, "tier": tier, "file": self.file}
        if self.problem is WheelProblem.ABOVE:
            return entry
        return entry | {"problem": self.problem, "message": str(self)}


def faults_in_itself(package: LockedPackage, limit: Tier) -> Iterator[LockFault]:
    for file in package.filenames:
        if not limit.runs(tier_in_name(file)):
            yield LockFault(package, file, WheelProblem.ABOVE)
    usable = [wheel for wheel in package.wheels if wheel.claim.tier in limit.steps]
    for taken, better in package.passes_over(usable).items():
        yield LockFault(package, taken, WheelProblem.MISORDERED, better)


def faults_by_index(lock: Lock, catalogue: Catalogue, is_strict: bool) -> list[LockFault]:
    def faults(package: LockedPackage) -> list[LockFault]:
        return list(_faults(package, lock, catalogue, is_strict))

    # A package with neither is the project's own, comes from a repository, or takes any file.
    with_files = (package for package in lock.packages if package.files or package.hashes)
    return [fault for found in in_parallel(faults, with_files) for fault in found]


def _faults(
    package: LockedPackage, lock: Lock, catalogue: Catalogue, is_strict: bool
) -> Iterator[LockFault]:
    name = package.project
    project = catalogue.published(name) if name in catalogue.known else PublishedProject(name)
    if block := project.block_of(package.release):
        yield LockFault(
            package, next(iter(package.filenames), ""), WheelProblem.BLOCKED, block.reason
        )
        return
    is_asked = name in (catalogue.known if is_strict else catalogue.hosted)
    page = catalogue.files(name) if is_asked else []
    package = package.named_by([*page, *project.deleted])
    listed = {file.filename: file.yanked for file in page}
    deleted = {file.filename: file.yanked for file in project.deleted}
    better = dict(_missed(package, lock, page))
    # uv also locks a yanked wheel that stands behind its rebuild, where it does no harm.
    for file in package.taken_files:
        if file in deleted:
            yield LockFault(package, file, WheelProblem.DELETED, deleted[file] or "")
        elif listed.get(file) is not None:
            yield LockFault(package, file, WheelProblem.YANKED, listed[file] or "")
        elif is_strict and file not in listed and any(w.claim.tier for w in wheels_among([file])):
            yield LockFault(package, file, WheelProblem.UNLISTED)
        elif file in better:
            yield LockFault(package, file, WheelProblem.BETTER, better[file])


def _missed(
    package: LockedPackage, lock: Lock, page: Sequence[ListedFile]
) -> Iterator[tuple[str, str]]:
    """Each locked file whose hosts could have a better wheel of ours, with the best one last."""
    locked = [file for file in package.files if BASELINE.runs(file.tier)]
    for ours in sorted(page, key=lambda file: file.merit):
        is_for_any_cpu = ours.name.claim.tier == BASELINE and ours.yanked is None
        if is_for_any_cpu and ours.name.version == package.release and not package.allows(ours):
            rivals = [file for file in locked if overlap(file.name.tags, ours.name.tags)]
            if not rivals and _is_for_some(ours, lock):
                rivals = [file for file in locked if not file.name.is_wheel]
            if all(file.merit < ours.merit for file in rivals):
                yield from ((file.filename, ours.filename) for file in rivals)


def _is_for_some(wheel: ListedFile, lock: Lock) -> bool:
    """Whether the lock is for a Python that takes it."""
    oldest = min(python_version(tag) for tag in wheel.name.tags)
    is_for_later_too = any(not tag.abi.startswith("cp") for tag in wheel.name.tags)
    return is_for_later_too or lock.allows_python(f"{dotted(oldest)}.99")
