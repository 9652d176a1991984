"""Writes the scripts that bear a compiler's name and start `wrapper.py`."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping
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
EMPTY_ARCHIVE = b"!<arch>\n"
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
    return max((step.psabi_level or 1 for step in steps), default=1)


def write_shim(script: Path, policy: Policy) -> None:
    for folder in (script.parent, policy.journal, policy.start_files, f"{policy.workspace}/tmp"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    Path(policy.start_files, "crtfastmath.o").write_bytes(EMPTY_ARCHIVE)
    # The policy is in the script itself, because sccache tells compilers apart by content.
    command = shlex.join([sys.executable, "-IS", "-c", _START, json.dumps(policy._asdict())])
    script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
    script.chmod(0o755)


def wrap_path(
    policy: Policy,
    env: Mapping[str, str],
    architecture: str,
    adapt: Callable[[Policy], Policy] = lambda policy: policy,
) -> dict[str, str]:
    """Wraps the first compiler of each name, such as `g++-12`. Returns the variables to set."""
    pattern = re.compile(rf"({architecture}-[\w.-]*(linux|apple)[\w.-]*-)?{_COMPILER_NAME}")
    path, programs = env.get("PATH", os.defpath), dict[str, str]()
    for folder in filter(None, path.split(os.pathsep)):
        with suppress(OSError):
            for name in filter(pattern.fullmatch, os.listdir(folder)):  # noqa: PTH208
                if os.access(program := Path(folder, name).absolute(), os.X_OK):
                    programs.setdefault(name, str(program))
    for name, found in programs.items():
        write_shim(Path(policy.wrappers, name), adapt(policy._replace(command=[found])))
    return {
        "PATH": os.pathsep.join([policy.wrappers, path]),
        # A ccache in front of the wrapper would hash a command line without the tier's flags,
        # and hand this tier's objects to any other build.
        "CCACHE_DISABLE": env.get("CCACHE_DISABLE", "by-tierwheel"),
    }


def wrap_cargo(policy: Policy, env: Mapping[str, str]) -> Path:
    """For RUSTC_WRAPPER. RUSTFLAGS would replace the flags in a project's .cargo/config.toml."""
    launcher = [env["RUSTC_WRAPPER"]] if env.get("RUSTC_WRAPPER") else []
    script = Path(policy.wrappers, "for-cargo", "rustc-wrapper")
    write_shim(script, policy._replace(command=launcher, is_rustc=True))
    return script
