"""Which versions a block covers, for the index and for its clients."""

from functools import lru_cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import InvalidVersion, Version

from tierwheel.errors import UsageError

MAX_VERSIONS_LENGTH = 1000


def parse_target(typed: str) -> tuple[NormalizedName, str]:
    """A project and its versions, which are empty for all of them."""
    try:
        requirement = Requirement(typed.strip())
    except (InvalidRequirement, RecursionError):
        raise UsageError(
            f"{typed[:200]!r} is not a requirement. Write NAME, NAME==1.2 or 'NAME>=1.2,<1.3'"
        ) from None
    if requirement.url or requirement.extras or requirement.marker:
        part = "a URL" if requirement.url else "extras" if requirement.extras else "a marker"
        raise UsageError(
            f"this requirement has {part}, but the index goes by name and version alone. "
            f"Write {requirement.name[:200]}, or add versions, as in ==1.2"
        )
    if requirement.name.endswith((".whl", ".tar.gz", ".zip")):
        raise UsageError(f"{typed[:240]!r} is a file's name. Write NAME==VERSION")
    return canonicalize_name(requirement.name), parse_versions(str(requirement.specifier))


def parse_versions(typed: str) -> str:
    if len(typed) > MAX_VERSIONS_LENGTH:
        raise UsageError(f"the versions are above {MAX_VERSIONS_LENGTH:,} characters. Name fewer")
    try:
        specifiers = SpecifierSet(typed)
        if typed and not specifiers:  # A slip must not block, or unblock, every version.
            raise InvalidSpecifier(typed)
        for specifier in specifiers:
            Version(specifier.version.removesuffix(".*"))  # `===` takes any text.
    except (InvalidSpecifier, InvalidVersion):
        raise UsageError(f"{typed!r} names no versions. Write ==1.2 or >=1.2,<1.3") from None
    return str(specifiers)


def covers(versions: str, version: Version) -> bool:
    """Pre-releases too: an installer takes one when it is asked to."""
    return _parsed(versions).contains(version, prereleases=True)


def are_same(versions: str, others: str) -> bool:
    return _parsed(versions) == _parsed(others)


_parsed = lru_cache(maxsize=4096)(SpecifierSet)
