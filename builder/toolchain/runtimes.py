"""Adapts fresh packages, so that what they link needs no newer runtime than an old host has.

conda-forge expects its own libstdc++ beside every program. A wheel has only what it carries.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from builder.elf import read_elf
from builder.toolchain.prefixes import FIXED_PREFIX
from tierwheel.errors import TierwheelError
from tierwheel.processes import ask

# manylinux leaves these to the host, whose own may be too old, or missing from a slim image. Under
# names in the other case they are copied in like any library, and never mix with the host's.
_PRIVATE_NAMES = {
    b"libstdc++.so.6": b"libSTDC++.so.6",
    b"libatomic.so.1": b"libATOMIC.so.1",
    b"libexpat.so.1": b"libEXPAT.so.1",
    b"libz.so.1": b"libZ.so.1",
    b"libglib-2.0.so.0": b"libGLIB-2.0.so.0",
    b"libgobject-2.0.so.0": b"libGOBJECT-2.0.so.0",
    b"libgthread-2.0.so.0": b"libGTHREAD-2.0.so.0",
}
_THEIR_VERSIONS = re.compile(rb"(?<=\0)(GLIBCXX|CXXABI|LIBATOMIC|ZLIB)_(?=\d|TM_|FLOAT128)")
# Exported, libstdc++'s symbols would be mixed up with the host's. And its unused parts must go:
# one of them asks the CPU, and so would give every C++ binary the audit's benefit of the doubt.
_LINK_OPTIONS = "--exclude-libs=libstdc++.a %{!r:--gc-sections}"
# It refuses C that earlier ones only warned of, such as the pointer casts of an older Cython.
_FIRST_STRICT_GCC = 14
_STB_GLOBAL, _STB_GNU_UNIQUE = 1, 10
_SYMBOL_BYTES, _INFO_OFFSET = 24, 4


def adapt_compilers(prefix: Path, architecture: str) -> None:
    triple = f"{architecture}-conda-linux-gnu"
    for program in list(prefix.glob(f"bin/{triple}-*")):
        name = program.name.removeprefix(f"{triple}-")
        # Debian's Python calls its compiler by the second name.
        for alias in (name, f"{architecture}-linux-gnu-{name}"):
            program.with_name(alias).symlink_to(program.name)
    # Without it, `ar` indexes no symbol of an object made with -flto, and a link finds none.
    for plugin in prefix.glob("libexec/gcc/*/*/liblto_plugin.so"):
        link = prefix / "lib" / "bfd-plugins" / plugin.name
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(Path("..", "..", plugin.relative_to(prefix)))
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        text = specs.read_text().replace(f"%{{!static:-rpath {FIXED_PREFIX}/lib}}", "")
        text = f"{text.rstrip()}\n\n*link:\n+ {_LINK_OPTIONS}\n\n"
        if int(specs.parent.name.partition(".")[0]) >= _FIRST_STRICT_GCC:
            text += "*cc1:\n+ %{,c:-fpermissive}\n\n"
        specs.write_text(text)
    _link_runtimes_statically(prefix, prefix / "bin" / "strip")


def adapt_libraries(prefix: Path, strip: Path) -> None:
    _link_runtimes_statically(prefix, strip)
    for path in _files(prefix, "bin/*", "lib/**/*.so*"):
        _use_private_names(path)
    for link in list(prefix.glob("lib/*.so")):  # What -l finds must survive the renaming.
        if link.is_symlink() and (private := _PRIVATE_NAMES.get(bytes(link.readlink()))):
            link.unlink()
            link.symlink_to(private.decode())
    for public, private in _PRIVATE_NAMES.items():
        if (link := prefix / "lib" / public.decode()).exists():
            link.rename(link.with_name(private.decode()))


def _link_runtimes_statically(prefix: Path, strip: Path) -> None:
    """Done to the files and not by flags, it holds for -lstdc++, for Rust and for Bazel too."""
    for link in list(prefix.glob("lib/**/libstdc++.so")):
        link.unlink()
    # Exceptions need the one unwinder that the whole process shares. All the rest is static.
    for script in prefix.glob("lib/**/libgcc_s.so"):
        script.unlink()
        script.write_text("GROUP ( -lgcc libgcc_s.so.1 )\n")
    # Nine tenths of these files is debug information, which every wheel would carry.
    patterns = [f"lib/lib{name}.so.*.0" for name in ("gomp", "gfortran", "quadmath")]
    patterns += ["lib/libstdc++.so.6.*[0-9]", "lib/gcc/*/*/libstdc++.a"]
    runtimes = [str(path) for path in _files(prefix, *patterns)]
    if runtimes and (result := ask([str(strip), "-g", "-D", *runtimes], None)).returncode:
        why = result.stderr.decode(errors="replace")
        raise TierwheelError(f"the fetched toolchain does not run here ({why})")


def _use_private_names(path: Path) -> None:
    """Each name keeps its length, so nothing in the file moves."""
    if not (elf := read_elf(path)) or ".dynstr" not in elf.sections:
        return
    text = _THEIR_VERSIONS.sub(lambda match: match[0].lower(), elf.data(".dynstr"))
    for public, private in _PRIVATE_NAMES.items():
        text = text.replace(b"\0%b\0" % public, b"\0%b\0" % private)
    edits = {".dynstr": text}
    if path.name.startswith("libstdc++"):
        edits[".dynsym"] = _without_unique_symbols(elf.data(".dynsym"))
    path.chmod(path.stat().st_mode | 0o200)
    with path.open("r+b") as file:
        for section, content in edits.items():
            file.seek(elf.sections[section].offset)
            file.write(content)


def _without_unique_symbols(table: bytes) -> bytes:
    """The loader shares these by name alone, among all the copies of libstdc++ in a process."""
    symbols = bytearray(table)
    for info in range(_INFO_OFFSET, len(symbols), _SYMBOL_BYTES):
        if symbols[info] >> 4 == _STB_GNU_UNIQUE:
            symbols[info] = _STB_GLOBAL << 4 | symbols[info] & 0xF
    return bytes(symbols)


def _files(prefix: Path, *patterns: str) -> Iterator[Path]:
    for pattern in patterns:
        yield from (
            path for path in prefix.glob(pattern) if path.is_file() and not path.is_symlink()
        )
