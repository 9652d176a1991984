"""Gives all tiers one platform tag, because installers rank it above the build tag."""

import platform
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from builder.portability.contents import extracted_elf_files, replace_members, symbol_versions
from builder.portability.repair import apple_architecture
from builder.recipes.targets import MACOS, WINDOWS, Target
from builder.repack import MAX_WHEEL_FILE_BYTES
from tierwheel.errors import TierwheelError
from tierwheel.tiers import X86_64
from tierwheel.wheels.archive import open_archive, read_member
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.reader import find_dist_info
from tierwheel.wheels.tags import Platform

_OLDEST_MACOS = {X86_64: "10.15", "aarch64": "11.0"}


def platform_part(filename: str) -> str:
    """One tag, or several joined by dots."""
    return filename.removesuffix(".whl").rpartition("-")[2]


def oldest_host(part: str) -> Platform:
    return min(map(Platform.parse, part.split(".")), key=lambda parsed: parsed.oldest)


def common_platform(parts: Iterable[str]) -> str:
    """The most demanding of the tiers' tags is the one that is true of them all."""
    return max(parts, key=lambda part: (oldest_host(part).oldest, part))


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
    own, asked = oldest_host(platform_part(wheel.name)), Platform.parse(tag)
    if asked.system != "linux" and not own.covers(asked):
        raise TierwheelError(
            f"the wheel cannot honestly carry {tag}: {_newest_symbols(wheel)}. The oldest true "
            f"tag is {platform_part(wheel.name)}. Ask for that, or build on an older system"
        )


def retag(wheel: Path, part: str, folder: Path) -> Path:
    if platform_part(wheel.name) == part:
        return wheel
    target = folder / f"{wheel.name.rpartition('-')[0]}-{part}.whl"
    with open_archive(wheel) as archive:
        member = f"{find_dist_info(archive, WheelName.parse(wheel.name))}/WHEEL"
        headers = read_member(archive, member, MAX_WHEEL_FILE_BYTES).splitlines()
    lines = [line for line in headers if line and not re.match(rb"(?i)tag:", line)]
    lines += sorted(f"Tag: {tag}".encode() for tag in WheelName.parse(target.name).tags)
    (folder / "WHEEL").write_bytes(b"\n".join(lines) + b"\n")
    replace_members(wheel, target, {member: folder / "WHEEL"})
    return target


def _newest_symbols(wheel: Path) -> str:
    """The newest symbol version of each system library, and a file that needs it."""
    with extracted_elf_files(wheel) as files:
        needs = [(need, name) for name, path in files.items() for need in symbol_versions(path)]
    needs.sort(key=lambda need: [int(number) for number in re.findall(r"\d+", need[0])])
    newest = {version.rpartition("_")[0]: f"{name} needs {version}" for version, name in needs}
    return ", ".join(sorted(newest.values())) or "it was compiled for a newer system"
