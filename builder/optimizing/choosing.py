"""Which modules are worth a build, and the reason for each one that is not."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from builder.building.planning.inputs import needs_rust
from builder.elf import Elf, read_elf
from builder.inputs.sources.download import PipIndexes
from builder.inputs.sources.fetch import Source, fetch
from builder.inputs.sources.locations import Download
from builder.inputs.stock.libraries import link_name, without_headers
from builder.inputs.stock.modules import is_bundled, pattern_for
from builder.optimizing.findings import Prospect, Unfit
from builder.optimizing.machine_code import built_in_libraries, has_avx_code
from builder.optimizing.origin import Skipped, public_wheel_of
from builder.optimizing.packages import HotFile, InstalledPackage
from builder.optimizing.profiling import Profile
from tierwheel.errors import TierwheelError

# Were such a package twice as fast, the whole would gain less than a measurement can show.
MIN_SHARE = 0.05
# Of a module that is rebuilt with a hotter one.
_MIN_MODULE_SHARE = 0.02
# One core's seconds for a megabyte of machine code. Pillow and scikit-learn are near it.
_SECONDS_A_MEGABYTE = 60
_DISPATCHES = "it already has AVX code, which it chooses at run time or was built for"


def choose(prospect: Prospect, profile: Profile, cache: Path, scratch: Path) -> None:
    """Fills in what to rebuild, and what that will cost. Raises where it is nothing."""
    package = prospect.package
    if prospect.share < MIN_SHARE:
        raise Skipped(f"its share is too small, under {MIN_SHARE:.0%}")
    binaries = {file.name: elf for file in prospect.hot if (elf := read_elf(Path(file.path)))}
    prospect.hot = [
        _judged(file, binaries.get(file.name), profile, package) for file in prospect.hot
    ]
    _require_enough_open(prospect)
    own = [file for file in package.libraries if not is_bundled(file.as_posix())]
    largest = read_elf(max(own, key=lambda file: file.stat().st_size)) if own else None
    if largest and has_avx_code(largest, {}):
        raise Skipped(_DISPATCHES)
    rebuilt = list(filter(None, map(read_elf, own))) or list(binaries.values())
    if not package.own:
        rebuilt = (
            _hot_modules(prospect, binaries, profile, _source_of(prospect, cache, scratch))
            or rebuilt
        )
    code = sum(elf.sections[".text"].size for elf in rebuilt)
    prospect.build_seconds = code / 1e6 * _SECONDS_A_MEGABYTE / len(os.sched_getaffinity(0))
    prospect.reason = f"it is worth a try, at about {prospect.build_seconds:.0f} s a build"


def _hot_modules(
    prospect: Prospect, binaries: Mapping[str, Elf], profile: Profile, source: Source
) -> list[Elf]:
    """Those to lay over the public wheel. With none, the whole package is built."""
    prospect.hot = [
        part
        for file in prospect.hot
        for part in _without_built_in(file, binaries.get(file.name), profile, source)
    ]
    _require_enough_open(prospect)
    if not prospect.stock or needs_rust(source.tree.root, ()):
        return []
    hot = [each for each in prospect.hot if not each.why_fixed]
    names = [each.name for each in hot if each.share >= _MIN_MODULE_SHARE or each is hot[0]]
    prospect.modules = tuple(sorted(map(pattern_for, names)))
    return [binaries[name] for name in names]


def _judged(file: HotFile, elf: Elf | None, profile: Profile, package: InstalledPackage) -> HotFile:
    why = None
    if is_bundled(file.name) or not elf:
        why = f"lib{link_name(Path(file.name).name)} is a library that the sdist does not build"
    elif has_avx_code(elf, profile.samples[file.path]):
        why = _DISPATCHES
    elif not package.own and (unknown := without_headers(elf)):
        why = f"it needs lib{unknown[0]}, whose package a recipe's 'libraries' must name"
    return replace(file, why_fixed=why)


def _without_built_in(
    file: HotFile, elf: Elf | None, profile: Profile, source: Source
) -> list[HotFile]:
    """A library that was linked in statically is a part of its own."""
    if file.why_fixed or not elf or file.share < _MIN_MODULE_SHARE:
        return [file]
    if not (found := built_in_libraries(elf, profile.samples[file.path], source.tree)):
        return [file]
    functions = ", ".join(f"{family}*" for family in sorted(found))
    share = sum(found.values()) / profile.cpu_seconds
    why = f"the functions {functions} are a library's that the sdist does not build"
    # Without that library's very code, no rebuilt module would be the same one.
    lost = f"a rebuild would lose the library of {functions}, which is built into it"
    rest = replace(file, share=file.share - share, why_fixed=lost)
    return [replace(file, share=share, why_fixed=why), rest]


def _require_enough_open(prospect: Prospect) -> None:
    if prospect.open_share < MIN_SHARE:
        fixed = (file for file in prospect.hot if file.why_fixed)
        raise Skipped(str(max(fixed, key=lambda file: file.share).why_fixed))


def _source_of(prospect: Prospect, cache: Path, scratch: Path) -> Source:
    """Also finds the public wheel that is installed, unless it was built from this sdist."""
    package, indexes = prospect.package, PipIndexes()
    try:
        location = Download(Requirement(package.pin))
        listed = indexes.matching(location.requirement)
        if all(file.name.is_wheel for file in listed):
            raise Skipped(f"there is no sdist of {package.pin} on pip's indexes")
        source = fetch(location, cache / "sources")
        prospect.stock = public_wheel_of(package, source, listed, scratch)
        return source
    except InvalidRequirement as error:
        raise Skipped(str(error)) from error
    except Skipped as reason:
        if indexes.failures:  # What is missing may be on that very index.
            raise Unfit(f"an index of pip's did not answer ({indexes.failures[0]})") from reason
        raise
    except TierwheelError as error:
        raise Unfit(str(error)) from error
