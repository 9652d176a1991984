"""The half of `check --lock` that needs the index."""

from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from client_plugin.locks import LockedPackage, claim_in_name, tier_in_name
from client_plugin.replacing.catalogue import Catalogue
from client_plugin.replacing.rules import Problem
from client_plugin.replacing.withdrawals import Withdrawals
from tierwheel.index.client import IndexClient
from tierwheel.ranking import ListedFile

# The file, what is wrong with it, and the publisher's reason.
Fault = tuple[str, Problem, str]


def review_lock(
    packages: Sequence[LockedPackage], client: IndexClient, *, strict: bool
) -> list[dict[str, str]]:
    """A package with no files is the project's own, or comes from a repository."""
    catalogue = Catalogue(client)
    named = [(canonicalize_name(each.name), each) for each in packages if each.files]
    known = catalogue.known(name for name, _ in named)
    pages = catalogue.pages(known if strict else known & catalogue.projects)
    withdrawals = catalogue.withdrawals(known)
    return [
        _finding(package, *fault)
        for name, package in named
        for fault in _faults(package, pages.get(name, []), withdrawals.get(name, Withdrawals()))
        if strict or fault[1] is not Problem.UNLISTED
    ]


def _finding(package: LockedPackage, file: str, problem: Problem, reason: str) -> dict[str, str]:
    release, why = f"{package.name} {package.version}", f" ({reason})" if reason else ""
    message = (
        f"{release} is blocked{why}. Lock another version"
        if problem is Problem.BLOCKED
        else f"{release} is locked to {file}, which is {problem}{why}. Lock it again"
    )
    return {
        "name": package.name,
        "version": package.version,
        "tier": tier_in_name(file).name,
        "file": file,
        "problem": problem.value,
        "message": message,
    }


def _faults(
    package: LockedPackage, page: Sequence[ListedFile], withdrawals: Withdrawals
) -> Iterator[Fault]:
    if (reason := withdrawals.block_of(package.version)) is not None:
        yield package.files[0], Problem.BLOCKED, reason
        return
    listed = {file.filename: file.yanked for file in page}
    deleted = {file.filename: file.yanked for file in withdrawals.deleted}
    for file in package.files:
        if file in deleted:
            yield file, Problem.DELETED, deleted[file] or ""
        elif listed.get(file) is not None:
            yield file, Problem.YANKED, listed[file] or ""
        elif file not in listed and claim_in_name(file).tier:
            yield file, Problem.UNLISTED, ""
