"""Projects and files as URLs and commands name them, and patterns of names."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from packaging.utils import InvalidName, NormalizedName, canonicalize_name

from index_server.errors import NotFound
from tierwheel.ranking import ListedFile

MAX_NAME_LENGTH = 200
# Stands in a file's URL for the digest that upstream did not state.
NO_DIGEST = "upstream"
# Follows the digest in an understated wheel's URL, since any host may hold the one without it.
MARKED = "-marked"
# Hosts install it from the index, so a stranger's project of that name must never stand in.
CLIENT = NormalizedName("tierwheel")


def path_of(file: ListedFile) -> str:
    """From the index's root. It is the same in every view."""
    digest = (file.sha256 or NO_DIGEST) + (MARKED if file.was_understated else "")
    return f"files/{file.name.project}/{digest}/{file.filename}"


@lru_cache(maxsize=4096)
def parse_project(typed: str) -> NormalizedName:
    """The result is safe in a store's key, a URL and a header."""
    try:
        if len(typed) <= MAX_NAME_LENGTH and typed.isascii() and typed.isprintable():
            return canonicalize_name(typed, validate=True)
    except InvalidName:
        pass
    raise NotFound(f"{typed[:MAX_NAME_LENGTH]!r} is not a project's name. Check its spelling")


def parse_patterns(typed: Iterable[str]) -> tuple[str, ...]:
    """Patterns are normalised as names are, so `Acme_*` matches `acme-core`."""
    return tuple(
        canonicalize_name(pattern) for text in typed for pattern in text.replace(",", " ").split()
    )


def matches(project: NormalizedName, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(project, pattern) for pattern in patterns)
