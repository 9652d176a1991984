"""Writes the scripts that bear a compiler's name and start `wrapper.py`."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tierwheel.tiers import X86_64, Tier

_COMPILER_NAME = r"(cc|c\+\+|c89|c99|gcc|g\+\+|clang|clang\+\+|gfortran)(-[\d.]+)?"

_OPTION_OF_FEATURE = {"lahf": "sahf", "bmi1": "bmi", "osxsave": "xsave"}


def single_flags(tier: Tier) -> tuple[str, ...]:
    """One `-m` flag for each feature: gcc before 11 and clang before 12 know no psABI levels."""
    return tuple(
        "-m" + _OPTION_OF_FEATURE.get(feature, feature).replace("_", ".")
        for feature in tier.features
        if tier.architecture == X86_64
    )


def write_shim(script: Path, workspace: Path, **settings: object) -> None:
    """`settings` are fields of the wrapper's `Policy`."""
    policy = {
        "is_rustc": False,
        "preset": (),
        "single_flags": (),
        "extra_flags": (),
        "profile_flags": (),
        "profile_hooks": (),
        "profiles_by_object": False,
        "isa_note": None,
        "prefix_map_option": "-fdebug-prefix-map",
        "workspace": str(workspace),
        "wrappers": str(workspace / "wrappers"),
        "journal": str(workspace / "journal"),
        "keeps_files": False,
        "toolchains": None,
        "python_flags": (),
        "python_flags_above": (),
        **settings,
    }
    # The policy is in the script itself, because sccache tells compilers apart by content.
    wrapper = str(Path(__file__).with_name("wrapper.py"))
    command = shlex.join([sys.executable, "-IS", wrapper, json.dumps(policy)])
    script.parent.mkdir(parents=True, exist_ok=True)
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
