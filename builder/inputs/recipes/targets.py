"""The system and architecture that a wheel is built for."""

import platform
import sys
from dataclasses import dataclass

from tierwheel.errors import UsageError
from tierwheel.tiers import X86_64, normalise_architecture

LINUX, MACOS, WINDOWS = "linux", "macos", "windows"
_SYSTEMS = {
    **{system: system for system in (LINUX, MACOS, WINDOWS)},
    "darwin": MACOS,
    "macosx": MACOS,
    "osx": MACOS,
    "win": WINDOWS,
    "win32": WINDOWS,
}
# Those that conda-forge has a sysroot for, and that a supported system has as its own.
GLIBC_VERSIONS = ("2.17", "2.28", "2.34")
_ARCHITECTURES = (X86_64, "aarch64", "ppc64le", "s390x", "riscv64")


@dataclass(frozen=True)
class Target:
    system: str
    architecture: str = X86_64

    @classmethod
    def host(cls) -> "Target":
        system = _SYSTEMS.get(sys.platform, sys.platform)
        return cls(system, normalise_architecture(platform.machine()))

    @property
    def apple_architecture(self) -> str:
        return "arm64" if self.architecture == "aarch64" else self.architecture

    @property
    def newest_platform_tag(self) -> str:
        """The tag of a host that installs every wheel made for it."""
        if self.system == WINDOWS:
            return "win_amd64" if self.architecture == X86_64 else "win_arm64"
        if self.system == MACOS:
            return f"macosx_99_0_{self.apple_architecture}"
        is_musl = self == Target.host() and platform.libc_ver()[0] != "glibc"
        return f"{'musllinux' if is_musl else 'manylinux'}_99_0_{self.architecture}"

    def __str__(self) -> str:
        return f"{self.system}-{self.architecture}"


@dataclass(frozen=True)
class TargetPattern:
    """`linux` stands for every architecture of that system, `macos-arm64` for one."""

    system: str
    architecture: str | None

    @classmethod
    def parse(cls, typed: str) -> "TargetPattern":
        system, _, machine = typed.strip().lower().replace("-", "_").partition("_")
        architecture = normalise_architecture(machine) or None
        if system not in _SYSTEMS or architecture not in (None, *_ARCHITECTURES):
            raise UsageError(
                f"there is no platform {typed!r}. Choose linux, macos or windows, "
                "alone or with an architecture, as in linux-aarch64"
            )
        return cls(_SYSTEMS[system], architecture)

    def matches(self, target: Target) -> bool:
        return self.system == target.system and self.architecture in (None, target.architecture)
