"""Which packages are worth a build, and the reason for each one that is not."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from builder.dist import LocalFile
from builder.elf import read_elf
from builder.inputs.sources.download import PipIndexes
from builder.inputs.sources.fetch import fetch
from builder.inputs.sources.locations import Download
from builder.optimizing.findings import Unfit
from builder.optimizing.origin import Skipped, public_wheel_of
from builder.optimizing.packages import Share
from builder.optimizing.profiling import Profile
from tierwheel.errors import TierwheelError

# Were such a package twice as fast, the whole would gain less than a measurement can show.
MIN_SHARE = 0.05
# Of a package's time, or of the places in its hottest library.
_HOT_AVX, _AVX_THROUGHOUT = 0.3, 0.05
_PLACES, _WINDOW_BYTES = 500, 96


def check_candidate(share: Share, profile: Profile, cache: Path, scratch: Path) -> LocalFile | None:
    """Returns the public wheel that is installed, unless the package was built from its sdist."""
    package = share.package
    if share.share < MIN_SHARE:
        raise Skipped(f"its share is too small, under {MIN_SHARE:.0%}")
    if package.is_from_folder:
        raise Skipped(
            "it was installed from a folder or a repository. Give that to `tierwheel build`"
        )
    if _has_avx_code(share, profile):
        raise Skipped("it already has AVX code, which it chooses at run time or was built for")
    indexes = PipIndexes()
    try:
        source = Download(Requirement(package.pin))
        listed = indexes.matching(source.requirement)
        if all(file.name.is_wheel for file in listed):
            raise Skipped(f"there is no sdist of {package.pin} on pip's indexes")
        return public_wheel_of(package, fetch(source, cache / "sources"), listed, scratch)
    except InvalidRequirement as error:
        raise Skipped(str(error)) from error
    except Skipped as reason:
        if indexes.failures:  # What is missing may be on that very index.
            raise Unfit(f"an index of pip's did not answer ({indexes.failures[0]})") from reason
        raise
    except TierwheelError as error:
        raise Unfit(str(error)) from error


def _has_avx_code(share: Share, profile: Profile) -> bool:
    """A package that dispatches in a few cold functions alone is still worth a try."""
    if not find_spec("iced_x86"):
        return False
    hot = sum(_avx_weight(file, profile.samples[file]) for file in share.files)
    hottest = max(share.files, key=profile.share_of)
    elf = read_elf(Path(hottest))
    start, size = elf.sections.get(".text", (0, 0)) if elf else (0, 0)
    places = dict.fromkeys((start + size * n // _PLACES for n in range(_PLACES)), 1 / _PLACES)
    is_hot = hot >= _HOT_AVX * share.share * profile.cpu_seconds
    return is_hot or _avx_weight(hottest, places) >= _AVX_THROUGHOUT


def _avx_weight(path: str, places: Mapping[int, float]) -> float:
    """The sum of the weights of those offsets that have AVX instructions right after them."""
    from iced_x86 import Decoder, EncodingKind, RegisterExt

    total = 0.0
    with Path(path).open("rb") as file:
        for offset, weight in places.items():
            file.seek(offset)
            found = sum(
                each.encoding in (EncodingKind.VEX, EncodingKind.EVEX)
                and RegisterExt.is_vector_register(each.op0_register)
                for each in Decoder(64, file.read(_WINDOW_BYTES))
            )
            # One alone may be a misreading, from a start in the middle of an instruction.
            total += weight * (found > 1)
    return total
