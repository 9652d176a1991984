"""`check --lock`: what an installer would take from a lock file, and what is wrong with that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.utils import canonicalize_name

from client_plugin.locks import LockedPackage, tier_in_name, wheels_among
from client_plugin.replacing.catalogue import Catalogue, in_parallel
from client_plugin.replacing.rules import WheelProblem, version_in
from tierwheel.index.published import PublishedProject
from tierwheel.tiers import BASELINE, Tier


class LockFault(NamedTuple):
    package: LockedPackage
    file: str
    problem: WheelProblem
    # The publisher's reason, or the wheel that should be taken.
    detail: str = ""

    def __str__(self) -> str:
        package, reason = self.package, f" ({self.detail})" if self.detail else ""
        # `uv lock` and `uv export` do not ask the index again for a version that they have locked.
        advice = f"Lock it again (with uv, add --refresh-package {package.name})"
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
    for file in package.files:
        if not limit.runs(tier_in_name(file)):
            yield LockFault(package, file, WheelProblem.ABOVE)
    usable = [wheel for wheel in package.wheels if wheel.claim.tier in limit.steps]
    for taken, better in package.passes_over(usable).items():
        yield LockFault(package, taken, WheelProblem.MISORDERED, better)


def faults_by_index(
    packages: Sequence[LockedPackage], catalogue: Catalogue, is_strict: bool
) -> list[LockFault]:
    # A package with no files is the project's own, or comes from a repository.
    with_files = (package for package in packages if package.files)
    found = in_parallel(lambda package: list(_faults(package, catalogue, is_strict)), with_files)
    return [fault for faults in found for fault in faults]


def _faults(package: LockedPackage, catalogue: Catalogue, is_strict: bool) -> Iterator[LockFault]:
    name = canonicalize_name(package.name)
    project = catalogue.published(name) if name in catalogue.known else PublishedProject(name)
    if block := project.block_of(version_in(package.version)):
        yield LockFault(package, package.files[0], WheelProblem.BLOCKED, block.reason)
        return
    is_asked = name in (catalogue.known if is_strict else catalogue.hosted)
    page = catalogue.files(name) if is_asked else []
    listed = {file.filename: file.yanked for file in page}
    deleted = {file.filename: file.yanked for file in project.deleted}
    for_any_cpu = (f.name for f in page if f.name.claim.tier == BASELINE and f.yanked is None)
    better = package.passes_over(w for w in for_any_cpu if w.filename not in package.files)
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
