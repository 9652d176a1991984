"""Writes the scripts that bear a compiler's name and start `wrapper.py`."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tierwheel.arithmetic import Math
from tierwheel.compilers.rewriting import Policy
from tierwheel.tiers import X86_64, Tier

_COMPILER_NAME = r"(cc|c\+\+|c89|c99|gcc|g\+\+|clang|clang\+\+|gfortran)(-[\d.]+)?"
_START = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    "from tierwheel.compilers.wrapper import main; sys.exit(main())"
)
# Every linker takes it in place of an object, for any architecture.
_EMPTY_ARCHIVE = b"!<arch>\n"
_OPTION_OF_FEATURE = {"lahf": "sahf", "bmi1": "bmi", "osxsave": "xsave"}


def single_flags(tier: Tier) -> tuple[str, ...]:
    """One `-m` flag for each feature: gcc before 11 and clang before 12 know no psABI levels."""
    return tuple(
        "-m" + _OPTION_OF_FEATURE.get(feature, feature).replace("_", ".")
        for feature in tier.features
        if tier.architecture == X86_64
    )


def go_level(tier: Tier, math: Math) -> int:
    """For GOAMD64. Go fuses wherever its level has FMA, and no flag stops it."""
    steps = [step for step in tier.steps if math is not Math.STRICT or "fma" not in step.features]
    return max(step.psabi_level or 1 for step in steps)


def write_shim(script: Path, policy: Policy) -> None:
    for folder in (script.parent, policy.journal, policy.start_files, f"{policy.workspace}/tmp"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    Path(policy.start_files, "crtfastmath.o").write_bytes(_EMPTY_ARCHIVE)
    # The policy is in the script itself, because sccache tells compilers apart by content.
    command = shlex.join([sys.executable, "-IS", "-c", _START, json.dumps(policy._asdict())])
    script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
    script.chmod(0o755)


def compilers_on(search_path: str, architecture: str) -> Iterator[tuple[str, str]]:
    """The first of each name, such as `g++-12` or `x86_64-linux-gnu-gcc`. No cross-compilers."""
    pattern = re.compile(rf"({architecture}-[\w.-]*(linux|apple)[\w.-]*-)?{_COMPILER_NAME}")
    seen = set()
    for folder in filter(None, search_path.split(os.pathsep)):
        with suppress(OSError):
            for name in filter(pattern.fullmatch, os.listdir(folder)):  # noqa: PTH208
                if name not in seen and os.access(path := Path(folder, name), os.X_OK):
                    seen.add(name)
                    yield name, str(path.absolute())
