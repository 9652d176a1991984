"""Compiles the small binaries that the audit is tested on, and runs them under qemu."""

import signal
import sys
import sysconfig
from itertools import count
from pathlib import Path

from builder.audit.wheel import audit_wheel
from tests.support.cpus import emulator
from tests.support.programs import program, run
from tests.support.wheels import make_wheel
from tierwheel.tiers import parse_tier

SOURCES = Path(__file__).parent / "sources"
V3 = "-march=x86-64-v3"
V4 = "-march=x86-64-v4 -mprefer-vector-width=512"
MODULE = "demo/native.so"
CPUID_BITS = {
    "sse2": (1, "d&bit_SSE2"),
    "sse4.2": (1, "c&bit_SSE4_2"),
    "avx": (1, "c&bit_AVX"),
    "avx2": (7, "b&bit_AVX2"),
    "avx512f": (7, "b&bit_AVX512F"),
    "avx512bw": (7, "b&bit_AVX512BW"),
    "avx512er": (7, "b&bit_AVX512ER"),
    "avx512pf": (7, "b&bit_AVX512PF"),
    "avx512vbmi": (7, "c&bit_AVX512VBMI"),
    "avx512vnni": (7, "c&bit_AVX512VNNI"),
    "sse4a": (0x80000001, "c&bit_SSE4a"),
    "fma4": (0x80000001, "c&bit_FMA4"),
}


def kernel(name, flags=""):
    return f"kernel.c -DNAME={name} {flags}"


def module(other="work"):
    return f"module.c -DOTHER={other}"


def check(how, feature="avx2"):
    leaf, bit = CPUID_BITS[feature]
    return f'dispatch.c -D{how} -DFEATURE="{feature}" -DLEAF={leaf} -DBIT={bit}'


def dispatch(how, flags=V3, feature="avx2"):
    """work(), and the two functions that it chooses between."""
    return [check(how, feature), kernel("fast", flags), kernel("slow")]


def instruction(name, text):
    return ("instruction.c", f"-DNAME={name}", f'-DINSTRUCTION="{text}"')


class Toolchain:
    """A part is a source's name and its flags. Each part is compiled once."""

    def __init__(self, folder, *command):
        self.folder, self.command = folder, [program(command[0]), *command[1:]]
        self._objects, self._numbers = {}, count()

    def compile(self, part):
        if part not in self._objects:
            source, *flags = part.split() if isinstance(part, str) else part
            target = self.new_path("part.o")
            common = ["-O3", "-fPIC", "-march=x86-64", "-I", sysconfig.get_path("include")]
            run(*self.command, *common, *flags, "-c", SOURCES / source, "-o", target)
            self._objects[part] = target
        return self._objects[part]

    def link(self, parts, *flags, name="native.so"):
        target = self.new_path(name)
        run(*self.command, *map(self.compile, parts), *flags, "-o", target)
        return target

    def library(self, parts, *flags, name="native.so"):
        needs_cxx = any(".cpp" in part for part in parts)
        return self.link(parts, "-shared", *flags, *["-lstdc++"] * needs_cxx, name=name)

    def stripped(self, binary):
        target = self.new_path(binary.name)
        run(program("strip"), "--strip-all", binary, "-o", target)
        return target

    def new_path(self, name):
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        return folder / name


def audit(folder, files, tier="baseline", **options):
    """`files` maps each member's name to a path or to its contents."""
    members = {name: f.read_bytes() if isinstance(f, Path) else f for name, f in files.items()}
    return audit_wheel(make_wheel(folder, files=members, **options), parse_tier(tier))


def crashes(tier, *command, **options):
    """Whether a command meets an illegal instruction on a CPU of exactly this tier."""
    result = run("prlimit", "--core=0", *emulator(tier), *command, check=False, **options)
    assert result.returncode in (0, -signal.SIGILL), result.stderr
    return result.returncode != 0


def module_crashes(tier, extension, **options):
    script = "import native; native.run(1000); native.other(1000)"
    return crashes(tier, sys.executable, "-S", "-c", script, cwd=extension.parent, **options)
