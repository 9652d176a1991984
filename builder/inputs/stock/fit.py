"""Whether a rebuilt module fits among the stock ones, and the tools that make it so."""

import re
from collections.abc import Iterator

from builder.elf import Elf
from builder.inputs.stock.libraries import CannotFit, needs_of
from builder.inputs.stock.modules import StockModules
from builder.inputs.stock.reach import numbers_in

# What each tool leaves in a module. Modules share types only where these are the same.
_STAMPS = {
    "Cython": re.compile(rb"_cython_(\d+_\d+_\d+\w*)"),
    "pybind11": re.compile(rb"__pybind11_internals_(v\d+\w*)__"),
}
# numpy 2 states the oldest numpy that a module runs with. numpy 1 has only the first words.
_NUMPY = re.compile(rb"compiled against (?:API version|NumPy C-API version 0x%x \(NumPy ([\d.]+))")
# The first of its releases with each version of its shared state.
_PYBIND11 = {4: "pybind11<3", 5: "pybind11<3", 11: "pybind11==3.0.*"}
# auditwheel holds these to the wheel's platform tag.
_SYSTEM_VERSIONS = ("GLIBC", "GCC_", "CXXABI")


def tool_pins(stock: StockModules) -> list[str]:
    """The Cython, pybind11 and numpy that made the chosen modules, as constraints for pip."""
    pins = set()
    for module in (stock.binaries[name] for name in stock.chosen):
        stamps = _stamps_of(module)
        if cython := stamps.get("Cython"):
            pins.add("cython==" + re.sub(r"limited.*|nofinalize.*", "", cython).replace("_", "."))
        if pybind11 := re.match(r"v(\d+)", stamps.get("pybind11", "")):
            pins.add(_PYBIND11.get(int(pybind11[1]), "pybind11"))
        if (numpy := _oldest_numpy(module)) is not None:
            pins.add("numpy>=2" if numpy else "numpy<2")
    return sorted(pins)


def check_fits(stock: StockModules, name: str, ours: Elf, carried: list[Elf]) -> None:
    """`carried` are the libraries that come with the rebuilt modules."""
    for fault in (*_clashes(stock, name, ours), *_losses(stock, name, ours, carried)):
        raise CannotFit(f"the rebuilt {name} {fault}")


def _clashes(stock: StockModules, name: str, ours: Elf) -> Iterator[str]:
    theirs, own_stamps = stock.binaries[name], _stamps_of(ours)
    for tool, stamp in _stamps_of(theirs).items():
        if own_stamps.get(tool) != stamp:
            sharing = (
                n for n, elf in stock.neighbours.items() if stamp in _stamps_of(elf).values()
            )
            if others := list(sharing)[:5]:
                yield (
                    f"is for {tool} {own_stamps.get(tool)}, and shares types with modules for "
                    f"{stamp}: {', '.join(others)}. Rebuild those too, or pin {tool} in 'requires'"
                )
    if (_oldest_numpy(ours) or ()) > (_oldest_numpy(theirs) or ()) > ():
        yield "needs a newer numpy than stock's does. Pin an older numpy in 'requires'"
    is_for_many = all(not tag.abi.startswith("cp") for tag in stock.name.tags)
    if is_for_many and (new := {s for s in ours.imports - theirs.imports if "Py" in s[:3]}):
        yield f"needs {min(new)}, which the older Pythons may lack. Build with the oldest of them"


def _losses(stock: StockModules, name: str, ours: Elf, carried: list[Elf]) -> Iterator[str]:
    theirs, way_out = stock.binaries[name], "Give the build stock's options, in 'config-settings'"
    used, needed = needs_of(ours), needs_of(theirs)
    for library in sorted(needed.keys() - used.keys()):
        copy = stock.carried(needed[library])
        if not copy or copy.exports & theirs.imports - ours.exports:
            yield f"does not use lib{library}, so it lacks what stock's does with that. {way_out}"
    for library in sorted(used.keys() - needed.keys()):
        yield f"needs lib{library}, which stock's has built in or does without"
    asked_for = {symbol for elf in stock.binaries.values() for symbol in elf.imports}
    offered = (s.name for s in theirs.symbols() if s.is_function and s.is_defined and s.is_strong)
    if lost := {s for s in offered if s in asked_for or not s.startswith("_")} - ours.exports:
        yield f"lacks stock's {', '.join(sorted(lost)[:5])}. {way_out}"
    known = {v for elf in (*stock.binaries.values(), *carried) for v in elf.defined_versions}
    for version in sorted({*ours.symbol_versions} - known - {*theirs.symbol_versions}):
        if not version.startswith(_SYSTEM_VERSIONS):
            yield f"needs {version} of the host, and stock's does not. Choose an older 'gcc'"


def _stamps_of(module: Elf) -> dict[str, str]:
    constants = module.data(".rodata")
    found = ((tool, pattern.search(constants)) for tool, pattern in _STAMPS.items())
    return {tool: match[1].decode() for tool, match in found if match}


def _oldest_numpy(module: Elf) -> tuple[int, ...] | None:
    """Empty if numpy 1 made it, and None if it does not use numpy."""
    found = _NUMPY.search(module.data(".rodata"))
    return numbers_in((found[1] or b"").decode()) if found else None
