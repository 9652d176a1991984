"""Finds the stock wheel: what a team would install if it did not rebuild."""

from itertools import groupby
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from builder.artifacts.files import LocalFile, collect
from builder.sources.download import PipIndexes, download_sdist
from builder.sources.locations import SDIST_SUFFIXES
from tierwheel.console import progress, warn
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.files import sha256_of
from tierwheel.python.interpreter import Interpreter
from tierwheel.ranking import Host, installer_choice
from tierwheel.tiers import BASELINE


def named_stock(typed: str, interpreter: Interpreter, scratch: Path) -> LocalFile:
    """`typed` is a wheel's path, or a requirement."""
    if (path := Path(typed)).is_file() and path.suffix == ".whl":
        return collect([path])[0]
    try:
        requirement = Requirement(typed)
    except InvalidRequirement:
        requirement = None
    if requirement is None or (not requirement.url and path.suffix == ".whl"):
        raise UsageError(f"--stock {typed} is neither a wheel nor a requirement. Check the path")
    if found := _download(requirement, interpreter, scratch):
        return found
    raise TierwheelError(f"pip finds no wheel of {requirement} for this host. Correct --stock")


def public_stock(tier: LocalFile, interpreter: Interpreter, scratch: Path) -> LocalFile | None:
    """Only from the indexes that hold the very sdist which the tier was built from.

    Anyone can take a private project's name on a public index, and this wheel is going to run.
    """
    requirement = Requirement(f"{tier.name.project}=={tier.name.version}")
    marker = tier.wheel and tier.wheel.marker
    way_out = f"To compare with one, pass --stock WHEEL or --stock {requirement}"
    if not marker or not (marker.source or "").lower().endswith(SDIST_SUFFIXES):
        progress(f"no stock wheel is sought, as {tier.name.project} came from no sdist. {way_out}")
        return None
    progress(f"looking for the stock wheel of {requirement}")
    try:
        is_public = sha256_of(download_sdist(requirement, scratch)) == marker.source_sha256
    except TierwheelError as error:
        is_public, way_out = False, f"{way_out}. The search ended so: {error}"
    if not is_public:
        warn(f"no stock wheel: pip's indexes did not give the sdist of these wheels. {way_out}")
        return None
    found = _download(requirement, interpreter, scratch)
    if found is None:
        progress(f"{requirement} has no stock wheel for this host")
    elif found.wheel and found.wheel.marker:
        warn(f"no stock wheel: pip's index gave {found.path.name}, a tier. Pass --stock WHEEL")
        return None
    return found


def _download(
    requirement: Requirement, interpreter: Interpreter, scratch: Path
) -> LocalFile | None:
    indexes = PipIndexes()
    if requirement.url:
        return collect([indexes.download(requirement.url, scratch)])[0]
    host = Host(BASELINE, interpreter.tags)
    for _, release in groupby(indexes.matching(requirement), lambda file: file.name.version):
        if found := installer_choice((file for file in release if file.is_stock), host):
            return collect([indexes.download(found.url, scratch, found.digests)])[0]
    if indexes.failures:
        raise TierwheelError(
            f"cannot download the stock wheel of {requirement} ({indexes.failures[0]}). "
            "Pass --stock WHEEL, or --no-stock"
        )
    return None
