"""Tells from the wrappers' journal whether a profile fits the code that a build compiled."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.toolchain.journal import Call, read_calls
from tierwheel.compilers.command_lines import SOURCE
from tierwheel.compilers.rewriting import without_random_folder

_MISMATCH = re.compile(
    r"does not match its profile data|not found in profile data"  # gcc
    r"|hash mismatch|counter mismatch|Inconsistent number of counts"  # clang
)
# Also said of a library that the training did not load, which is no fault.
_NO_COUNTS = "profile count data file not found"


@dataclass(frozen=True)
class Fit:
    # Some file was compiled with its counts, and they were all for its code.
    is_used: bool
    # A training of this very build would have counted the same code.
    is_exact: bool
    # The files that the instrumented build compiled otherwise, or not at all.
    misfits: Sequence[str]
    # Some file was compiled with its counts, though not all may have been for its code.
    is_read: bool


def compilations(journal: Path, is_gcc: bool) -> set[str]:
    return {identity for identity, _, _ in _compilations(journal, is_gcc)}


def fit_of(journal: Path, is_gcc: bool, instrumented: Collection[str]) -> Fit:
    known, misfits = set(instrumented), []
    is_used = is_read = is_silenced = False
    for identity, name, call in _compilations(journal, is_gcc):
        said = call.profile_warnings or ""
        has_counts = identity in known and _NO_COUNTS not in said
        if is_misfit := identity not in known or bool(_MISMATCH.search(said)):
            misfits.append(name)
        is_read |= has_counts
        is_used |= has_counts and not is_misfit
        is_silenced |= "-w" in call.arguments
    return Fit(is_used, is_used and not misfits and not is_silenced, misfits, is_read)


def _compilations(journal: Path, is_gcc: bool) -> Iterator[tuple[str, str, Call]]:
    """Both compilers know a static function by its source's path. gcc adds the object's."""
    for call in read_calls(journal):
        sources = [word for word in call.arguments if SOURCE.match(word)]
        if sources and call.profile_warnings is not None:
            outputs = [without_random_folder(each, str(journal.parent)) for each in call.outputs]
            yield repr([sources, outputs if is_gcc else []]), Path(sources[0]).name, call
