"""Gives all tiers one platform tag, because installers rank it above the build tag."""

import json
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path

from packaging.tags import Tag

from builder.building.portability.contents import elf_files
from builder.elf import read_elf
from builder.inputs.recipes.targets import Target
from builder.inputs.stock.reach import glibc_within, numbers_in
from builder.toolchain.fetched import Toolchain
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


def host_tag(python_version: str, target: Target) -> Tag:
    abi = "cp" + python_version.replace(".", "")
    return Tag(abi.removesuffix("t"), abi, target.newest_platform_tag)


def check_fits_target(tag: str, target: Target) -> None:
    asked, newest = Platform.parse(tag), Platform.parse(target.newest_platform_tag)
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
    architecture = target.apple_architecture
    return {
        "MACOSX_DEPLOYMENT_TARGET": oldest,
        "ARCHFLAGS": f"-arch {architecture}",
        "_PYTHON_HOST_PLATFORM": f"macosx-{oldest}-{architecture}",
    }


def check_can_carry(wheel: Path, tag: str) -> None:
    own, asked = WheelName.parse(wheel.name).platforms, Platform.parse(tag)
    if asked.system != "linux" and not oldest_host(own).covers(asked):
        way_out = "build on an older system"
        if asked.system == "manylinux" and (glibc := glibc_within(asked.oldest)):
            way_out = f"build with --glibc {glibc}"
        raise TierwheelError(
            f"the wheel cannot honestly carry {tag}: {_too_new(wheel, asked)}. The oldest true "
            f"tag is {'.'.join(own)}. Ask for that, or {way_out}"
        )


def check_runs_on_glibc(wheel: Path, toolchain: Toolchain) -> None:
    """The toolchain cannot answer for code that reached the wheel by another way."""
    own = oldest_host(WheelName.parse(wheel.name).platforms)
    asked = Platform("manylinux", own.architectures, numbers_in(toolchain.glibc))
    is_too_new = own.oldest > asked.oldest
    if needs := _too_new(wheel, asked) if is_too_new else _unknown_functions(wheel, toolchain):
        raise TierwheelError(
            f"the wheel would not load on glibc {toolchain.glibc}: {needs}. That code came "
            "prebuilt, or from another compiler. Compile it with $CC, or name its conda-forge "
            "package in a recipe's 'libraries'"
        )


def _too_new(wheel: Path, asked: Platform) -> str:
    """Of each system library, the newest symbol version that `asked` lacks, and a file with it."""
    with elf_files(wheel) as binaries:
        needs = [(need, name) for name, elf in binaries.items() for need in elf.symbol_versions]
    allowed, newest = _allowed_versions(asked), {}
    for need, name in sorted(needs, key=lambda need: numbers_in(need[0])):
        library, _, version = need.partition("_")
        if library in allowed and version not in allowed[library]:
            newest[library] = f"{name} needs {need}"
    return ", ".join(sorted(newest.values())) or "it was compiled for a newer system"


def _allowed_versions(asked: Platform) -> dict[str, list[str]]:
    """By auditwheel's newest policy that the tag includes."""
    if asked.system != "manylinux":
        return {}
    policies = json.loads((files("auditwheel") / "policy/manylinux-policy.json").read_bytes())
    included = (policy for policy in policies if numbers_in(policy["name"]) <= asked.oldest)
    newest = max(included, key=lambda policy: numbers_in(policy["name"]))
    return dict(newest["symbol_versions"].get(min(asked.architectures), {}))


def _unknown_functions(wheel: Path, toolchain: Toolchain) -> str:
    """One that the old glibc lacks is linked with no version, so auditwheel cannot see it."""
    from ctypes import CDLL

    host = CDLL("libm.so.6")  # A search in it goes on into libc.
    system = map(read_elf, toolchain.compilers.folder.glob("*/sysroot/lib64/*.so.*"))
    with elf_files(wheel) as binaries:
        known = set().union(*(elf.exports for elf in (*binaries.values(), *system) if elf))
        needs = [
            f"{name} needs {symbol.name}"
            for name, elf in binaries.items()
            for symbol in elf.symbols()
            if symbol.is_strong and symbol.name not in known and hasattr(host, symbol.name)
        ]
    return ", ".join(sorted(needs)[:3])
