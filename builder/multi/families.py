"""Which wheels make one multi wheel: the tiers of one release, Python and platform. Pure rules."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from packaging.metadata import parse_email

from builder.building.portability.platform_tags import common_platforms
from builder.dist import LocalFile
from tierwheel.errors import TierwheelError
from tierwheel.tiers import BASELINE, X86_64, Tier, in_order
from tierwheel.wheels.marker import Marker
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.reader import Wheel
from tierwheel.wheels.tags import Platform

_OTHER_SYSTEMS = {"musllinux": "musl", "macosx": "macOS", "win": "Windows", "win32": "Windows"}


@dataclass(frozen=True)
class Part:
    """One tier's wheel."""

    wheel: Wheel
    marker: Marker
    sha256: str

    @property
    def tier(self) -> Tier:
        return self.marker.tier

    @property
    def name(self) -> WheelName:
        return self.wheel.name


def why_never_multi(name: WheelName) -> str | None:
    """Continues a sentence that starts with the wheel's name."""
    for platform in map(Platform.parse, name.platforms):
        if platform.system == "any":
            return "has no machine code, and so no tiers"
        if platform.system not in ("manylinux", "linux"):
            system = _OTHER_SYSTEMS.get(platform.system, platform.system)
            return f"is for {system}, and only glibc's loader picks a library by the CPU"
        if platform.architectures != {X86_64}:
            machine = ", ".join(sorted(platform.architectures))
            machine = f"Arm ({machine})" if machine.startswith(("aarch", "arm")) else machine
            return f"is for {machine}, and glibc's loader picks among the tiers of x86-64 alone"
    return None


def parts_among(files: Iterable[LocalFile]) -> Iterator[Part]:
    for file in files:
        wheel = file.wheel
        if wheel and wheel.marker and not wheel.marker.contains and not why_never_multi(wheel.name):
            yield Part(wheel, wheel.marker, file.sha256)


def families(parts: Sequence[Part]) -> list[list[Part]]:
    """Each starts with baseline, and has the latest rebuild of each tier."""
    parts = sorted(parts, key=lambda part: (part.name.claim.rebuild, part.name.filename))
    baselines = {(_kind(p), p.name.tags): p for p in parts if p.tier == BASELINE}
    kinds = {kind for kind, _ in baselines}
    for part in parts:
        if _kind(part) not in kinds:
            raise TierwheelError(
                f"{part.name} has no baseline wheel of its release, Python and platform beside "
                "it, and a multi wheel must run on any CPU. Add one, from `tierwheel build "
                "--tier baseline` or `tierwheel adopt`"
            )
    found = []
    for (kind, tags), baseline in baselines.items():
        # A tier that was built for an older glibc as well belongs with that baseline.
        higher = {
            part.tier: part
            for part in parts
            if _kind(part) == kind
            and (part.name.tags == tags or (kind, part.name.tags) not in baselines)
        }
        found.append([baseline, *(higher[tier] for tier in in_order(higher) if tier != BASELINE)])
    return sorted(found, key=lambda family: family[0].name.filename)


def beside_a_baseline(parts: Sequence[Part]) -> list[Part]:
    """Leaves out a tier that was built to be added to a published release."""
    kinds = {_kind(part) for part in parts if part.tier == BASELINE}
    return [part for part in parts if _kind(part) in kinds]


def _kind(part: Part) -> Hashable:
    name = part.name
    systems = {Platform.parse(platform).system for platform in name.platforms}
    pythons = {(tag.interpreter, tag.abi) for tag in name.tags}
    return name.project, name.version, frozenset(pythons), frozenset(systems)


def multi_name(family: Sequence[Part], rebuild: int | None) -> WheelName:
    latest = max(part.name.claim.rebuild for part in family)
    name = family[0].name.with_platforms(common_platforms(part.name for part in family))
    return name.as_multi(latest if rebuild is None else rebuild)


def check_agree(family: Sequence[Part]) -> None:
    # An adopted wheel's source is the wheel that it was, which is another for each tier.
    built = [p for p in family if p.marker.source_sha256 and not p.marker.is_adopted]
    for part in built:
        if part.marker.source_sha256 != built[0].marker.source_sha256:
            raise TierwheelError(
                f"{part.name} and {built[0].name} were built from different sources. "
                "Build all tiers from one"
            )
    ours = _metadata(family[0])
    for part in family[1:]:
        theirs = _metadata(part)
        if differing := sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key)):
            raise TierwheelError(
                f"{part.name} and {family[0].name} differ in their METADATA "
                f"({', '.join(differing)}). Build all tiers from one source"
            )


def _metadata(part: Part) -> dict[str, object]:
    """Without its order and spelling, and without the version of the format."""
    metadata = part.wheel.metadata
    fields: dict[str, object] = {
        key: sorted(value) if isinstance(value, list) else value
        for key, value in parse_email(metadata.content.replace(b"\r\n", b"\n"))[0].items()
        if key not in ("metadata_version", "dynamic", "name", "version")
    }
    return fields | {
        "requires_dist": metadata.requires_dist,
        "provides_extra": metadata.extras,
        "requires_python": metadata.requires_python,
    }
