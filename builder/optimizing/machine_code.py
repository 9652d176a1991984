"""What a binary's code says of whether a rebuild could change it, and of whether one did."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from builder.building.portability.contents import code_digests
from builder.elf import Elf
from builder.inputs.sources.tree import Tree
from tierwheel.wheels.reader import read_wheel

# Of a binary's time, or of all the places in it.
_HOT_AVX, _AVX_THROUGHOUT = 0.3, 0.05
_PLACES, _WINDOW_BYTES = 500, 96
# A library's functions share the first word of their names, as xmlParseChunk and xmlNewDoc do.
_FAMILY = re.compile(r"[a-z]+|[A-Z]+[a-z]*")
_SMALLEST_FAMILY = 20
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".pxd", ".pyx")


def rebuilt_code(wheel: Path) -> dict[str, str]:
    """The digest of the instructions in each binary that is not the stock wheel's."""
    marker = read_wheel(wheel).marker
    return code_digests(wheel, marker.rebuilt if marker else ())


def has_avx_code(elf: Elf, samples: Mapping[int, float]) -> bool:
    """One that dispatches in a few cold functions alone is still worth a try."""
    if not find_spec("iced_x86") or not (text := elf.sections.get(".text")):
        return False
    places = (text.offset + text.size * number // _PLACES for number in range(_PLACES))
    is_hot = _avx_weight(elf.path, samples) > _HOT_AVX * sum(samples.values())
    return is_hot or _avx_weight(elf.path, dict.fromkeys(places, 1 / _PLACES)) >= _AVX_THROUGHOUT


def _avx_weight(path: Path, places: Mapping[int, float]) -> float:
    """The sum of the weights of those offsets that have AVX instructions right after them."""
    from iced_x86 import Decoder, EncodingKind, RegisterExt

    total = 0.0
    with path.open("rb") as file:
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


def built_in_libraries(elf: Elf, samples: Mapping[int, float], source: Tree) -> dict[str, float]:
    """The seconds in each family of functions that the source calls, and does not define."""
    families = defaultdict(set)
    for symbol in elf.symbols():
        if symbol.is_function and symbol.is_defined and (word := _FAMILY.match(symbol.name)):
            families[word[0]].add(symbol.name.encode())
    spent = _seconds_by_family(elf, samples)
    seconds = {f: spent[f] for f, names in families.items() if len(names) >= _SMALLEST_FAMILY}
    named, defined = set[bytes](), set[bytes]()
    pattern = re.compile(rf"\b((?:{'|'.join(seconds)})\w*)\s*\((?:[^;{{}}()]*\)\s*(\{{))?".encode())
    for path in source.entries() if seconds else ():
        if path.suffix in _SOURCES and path.is_file():
            for name, body in pattern.findall(path.read_bytes()):
                (defined if body else named).add(name)
    # A package may define a few of them, for an older release of the library.
    return {
        family: spent
        for family, spent in seconds.items()
        if len(families[family] & named) > 4 * len(families[family] & defined) + 4
    }


def _seconds_by_family(elf: Elf, samples: Mapping[int, float]) -> Counter[str]:
    """In a stripped file, a function counts as the nearest exported one before it."""
    text, symbols = elf.sections[".text"], (*elf.symbols(), *elf.symbols(".symtab", ".strtab"))
    functions = sorted((s.address, s.name) for s in symbols if s.is_function and s.is_defined)
    seconds: Counter[str] = Counter()
    for offset, spent in samples.items():
        after = bisect_right(functions, offset - text.offset + text.address, key=lambda f: f[0])
        if after and (word := _FAMILY.match(functions[after - 1][1])):
            seconds[word[0]] += spent  # type: ignore[assignment]
    return seconds
