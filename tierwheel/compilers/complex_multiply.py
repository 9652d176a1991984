"""gcc 12 fuses a vectorised complex multiply even under -ffp-contract=off.

No flag stops that alone, and -fno-tree-vectorize would cost a tier its gain. So the few functions
in which it happened are compiled again, with no vectors.
"""

# ruff: noqa: PTH113, PTH123 (importing pathlib would slow every call of the wrapper)
import os
import re
import sys

from tierwheel.arithmetic import NO_VECTORS, Math
from tierwheel.compilers.command_lines import last_of, outputs_of

# vfmaddsub and vfmsubadd, in VEX and in EVEX. Data can look the same, so gcc is then asked.
_INSTRUCTION = (
    rb"(?s)\xc4[\x02\x22\x42\x62\x82\xa2\xc2\xe2].[\x96\x97\xa6\xa7\xb6\xb7]",
    rb"(?s)\x62[\x02\x12\x22\x32\x42\x52\x62\x72\x82\x92\xa2\xb2\xc2\xd2\xe2\xf2].."
    rb"[\x96\x97\xa6\xa7\xb6\xb7]",
)
# With one partition, the processes of an LTO link do not write across each other.
_DUMP = ("-fdump-tree-optimized=stderr", "-flto-partition=one")
# The first prepares loops for the second, and gcc crashes if it is left on alone.
_VECTORISERS = ("ifcvt", "vect", "slp1", "slp2")


def is_affected(gcc_version: str) -> bool:
    return gcc_version.partition(".")[0] == "12"


def flags_for_one_try(program: str, arguments: list[str]) -> tuple[str, ...]:
    """For a call that reads its source from a pipe, or that leaves no machine code to look at."""
    has_one_try = ("-" in arguments or "-S" in arguments) and "-E" not in arguments
    return NO_VECTORS if has_one_try and _must_not_fuse(arguments) and _is_gcc_12(program) else ()


def unfuse(program: str, arguments: list[str], command: list[str], env: dict[str, str]) -> None:
    """`command` has just succeeded. It runs again if need be."""
    is_suspect = _must_not_fuse(arguments) and any(map(_may_be_fused, outputs_of(arguments)))
    if not is_suspect or "-" in arguments or not _is_gcc_12(program):
        return
    scalar: set[str] = set()
    while fused := _compile_and_list_fused(command, scalar, env):
        if fused <= scalar:
            sys.exit(
                f"tierwheel: gcc 12 fuses multiply and add in {min(fused)}, whatever it is told. "
                "Use another compiler, or build with --math fused"
            )
        scalar |= fused


def _must_not_fuse(arguments: list[str]) -> bool:
    return last_of(arguments, "-ffp-contract=.*") == Math.STRICT.contraction


def _may_be_fused(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        content = file.read()
    return any(re.search(pattern, content) for pattern in _INSTRUCTION)


def _is_gcc_12(program: str) -> bool:
    import subprocess

    answer = subprocess.run([program, "-v"], env=os.environ | {"LC_ALL": "C"}, capture_output=True)
    version = re.search(rb"(?m)^gcc version (\S+)", answer.stderr)
    return bool(version and is_affected(version[1].decode()))


def _compile_and_list_fused(command: list[str], scalar: set[str], env: dict[str, str]) -> set[str]:
    import subprocess

    command, function, fused = [*command, *_DUMP], "", set()
    if scalar:
        command += [f"-fdisable-tree-{name}={','.join(sorted(scalar))}" for name in _VECTORISERS]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, close_fds=False) as compiler:
        for line in compiler.stderr or ():
            if heading := re.match(rb";; Function .* \((\S+), funcdef_no=", line):
                function = os.fsdecode(heading[1])
            elif b" .VEC_FMADDSUB " in line or b" .VEC_FMSUBADD " in line:
                fused.add(function)
    if compiler.returncode:
        sys.exit("tierwheel: gcc 12 failed when asked what it fused. Use another compiler")
    return fused
