"""Gives all tiers one platform tag, because installers rank it above the build tag."""

import platform
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from builder.portability.contents import extracted_elf_files, symbol_versions
from builder.portability.repair import apple_architecture
from builder.recipes.targets import MACOS, WINDOWS, Target
from tierwheel.errors import TierwheelError
from tierwheel.tiers import X86_64
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.tags import Platform

_OLDEST_MACOS = {X86_64: "10.15", "aarch64": "11.0"}


def oldest_host(platforms: Iterable[str]) -> Platform:
    return min(map(Platform.parse, platforms), key=lambda parsed: parsed.oldest)


def common_platforms(wheels: Iterable[WheelName]) -> tuple[str, ...]:
    """The most demanding of the tiers' tags are those that are true of them all."""
    choices = (wheel.platforms for wheel in wheels)
    return max(choices, key=lambda platforms: (oldest_host(platforms).oldest, platforms))


def newest_platform_tag(target: Target) -> str:
    """The tag of a host that installs every wheel made for `target`."""
    if target.system == WINDOWS:
        return "win_amd64" if target.architecture == X86_64 else "win_arm64"
    if target.system == MACOS:
        return f"macosx_99_0_{apple_architecture(target)}"
    is_musl = target == Target.host() and platform.libc_ver()[0] != "glibc"
    return f"{'musllinux' if is_musl else 'manylinux'}_99_0_{target.architecture}"


def check_fits_target(tag: str, target: Target) -> None:
    asked, newest = Platform.parse(tag), Platform.parse(newest_platform_tag(target))
    if not asked.covers(newest) or asked.architectures != newest.architectures:
        raise TierwheelError(
            f"the platform-tag {tag} is not for {target}, where this build runs. "
            "Move it to an override for its platform"
        )


def macos_variables(tag: str | None, target: Target, env: Mapping[str, str]) -> dict[str, str]:
    """Left alone, a wheel would ask for the build machine's macOS, or claim two architectures."""
    oldest = env.get("MACOSX_DEPLOYMENT_TARGET") or _OLDEST_MACOS[target.architecture]
    if tag:
        oldest = ".".join(map(str, Platform.parse(tag).oldest))
    oldest += "" if "." in oldest else ".0"
    architecture = apple_architecture(target)
    return {
        "MACOSX_DEPLOYMENT_TARGET": oldest,
        "ARCHFLAGS": f"-arch {architecture}",
        "_PYTHON_HOST_PLATFORM": f"macosx-{oldest}-{architecture}",
    }


def check_can_carry(wheel: Path, tag: str) -> None:
    own, asked = WheelName.parse(wheel.name).platforms, Platform.parse(tag)
    if asked.system != "linux" and not oldest_host(own).covers(asked):
        raise TierwheelError(
            f"the wheel cannot honestly carry {tag}: {_newest_symbols(wheel)}. The oldest true "
            f"tag is {'.'.join(own)}. Ask for that, or build on an older system"
        )


def _newest_symbols(wheel: Path) -> str:
    """The newest symbol version of each system library, and a file that needs it."""
    with extracted_elf_files(wheel) as files:
        needs = [(need, name) for name, path in files.items() for need in symbol_versions(path)]
    needs.sort(key=lambda need: [int(number) for number in re.findall(r"\d+", need[0])])
    newest = {version.rpartition("_")[0]: f"{name} needs {version}" for version, name in needs}
    return ", ".join(sorted(newest.values())) or "it was compiled for a newer system"
