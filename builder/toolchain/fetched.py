"""The compilers, libraries and Python that a build for an older glibc fetches into the cache."""

import hashlib
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.cache import filled_once, in_use
from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.targets import Target
from builder.inputs.stock.reach import numbers_in
from builder.toolchain.interpreters import NoInterpreter, find_interpreter
from builder.toolchain.prefixes import Prefix
from builder.toolchain.runtimes import adapt_compilers, adapt_libraries
from tierwheel.errors import TierwheelError
from tierwheel.python.finding import is_version
from tierwheel.python.interpreter import Interpreter
from tierwheel.settings import setting
from tierwheel.tiers import X86_64

DEFAULT_CHANNEL = "conda-forge"
# Rises when what is fetched must be adapted in another way.
_FORMAT = 4


@dataclass(frozen=True)
class Toolchain:
    glibc: str
    compilers: Prefix
    libraries: Prefix | None
    # None where the host has the job's Python.
    python: Prefix | None
    interpreter: Interpreter

    @property
    def prefixes(self) -> list[Prefix]:
        """Those whose libraries a wheel may carry, in the order that they are searched."""
        return [prefix for prefix in (self.libraries, self.compilers) if prefix]

    @property
    def exact_names(self) -> list[str]:
        prefixes = filter(None, (*self.prefixes, self.python))
        return sorted({name for prefix in prefixes for name in prefix.exact_names})

    @property
    def programs(self) -> Path:
        return self.compilers.folder / "bin"

    def variables(self, libraries: Path, env: Mapping[str, str]) -> dict[str, str]:
        """The packages are not activated, as that would bring -march=nocona and -O2."""
        searched = {
            "PATH": [self.programs, libraries / "bin"],
            "CPATH": [libraries / "include"],
            "LIBRARY_PATH": [libraries / "lib"],
            "LD_LIBRARY_PATH": [libraries / "lib", self.compilers.folder / "lib"],
            "CMAKE_PREFIX_PATH": [libraries],
        }
        variables = {
            name: os.pathsep.join(filter(None, [*map(str, folders), env.get(name)]))
            for name, folders in searched.items()
        }
        # In place of the host's own folders.
        variables["PKG_CONFIG_LIBDIR"] = f"{libraries}/lib/pkgconfig:{libraries}/share/pkgconfig"
        for name, program in (("CC", "gcc"), ("CXX", "g++"), ("FC", "gfortran")):
            if (self.programs / program).exists():
                variables[name] = str(self.programs / program)
        variables[f"CARGO_TARGET_{platform.machine().upper()}_UNKNOWN_LINUX_GNU_LINKER"] = "cc"
        if self.python and "SSL_CERT_FILE" not in env:
            variables["SSL_CERT_FILE"] = str(self.python.folder / "ssl" / "cacert.pem")
        return variables

    def lay_out(self, libraries: Path) -> None:
        """Gives a job its own copy of the libraries, and what Python.h needs from the host."""
        if self.libraries:
            self.libraries.copy_to(libraries)
        headers = libraries / "include"
        headers.mkdir(parents=True, exist_ok=True)
        for folder in Path("/usr/include").glob("*-linux-gnu/python3*"):  # Debian's pyconfig.h
            (headers / folder.parent.name).mkdir(exist_ok=True)
            (headers / folder.parent.name / folder.name).symlink_to(folder)
        if self.interpreter.version in ("3.7", "3.8"):
            (headers / "crypt.h").touch()  # They include it, and use nothing of it.


def fetch_toolchain(
    settings: Settings, target: Target, python: str | None, has_fortran: bool, cache: Path
) -> Toolchain:
    """With a filled cache, no network is used."""
    assert settings.glibc
    _check_host_can_run(glibc := settings.glibc)
    location = setting("channel", settings.channel) or DEFAULT_CHANNEL

    def fetched(
        what: str, specs: Sequence[str], glibc: str | None, adapt: Callable[[Path], None]
    ) -> Prefix:
        def fill(draft: Path) -> None:
            from builder.toolchain.channel import Channel  # A cached build need not load it.

            listings = cache / "channels" / hashlib.sha256(location.encode()).hexdigest()[:32]
            channel = Channel(location, in_use(listings))
            channel.install(what, specs, target.architecture, glibc, draft)
            adapt(draft)

        # A mirror has the same packages, so the channel is no part of the key.
        key = repr([_FORMAT, target.architecture, glibc, sorted(set(specs))])
        return Prefix(filled_once(cache / "toolchains", key, fill).resolve())

    try:
        interpreter, own_python = find_interpreter(python), None
    except NoInterpreter:
        if not python or not is_version(python):
            raise
        own_python = fetched(f"Python {python}", [_python_spec(python)], None, lambda _: None)
        interpreter = find_interpreter(str(own_python.folder / "bin" / "python3"))
    compilers = fetched(
        f"gcc {settings.gcc} for glibc {glibc}",
        _compiler_specs(settings, target, has_fortran),
        glibc,
        lambda draft: adapt_compilers(draft, target.architecture),
    )
    libraries = None
    if settings.libraries:
        libraries = fetched(
            ", ".join(settings.libraries),
            settings.libraries,
            glibc,
            lambda draft: adapt_libraries(draft, compilers.folder / "bin" / "strip"),
        )
    return Toolchain(glibc, compilers, libraries, own_python, interpreter)


def _compiler_specs(settings: Settings, target: Target, has_fortran: bool) -> list[str]:
    subdir = "linux-64" if target.architecture == X86_64 else f"linux-{target.architecture}"
    compilers = ["gcc", "gxx", "gfortran"] if has_fortran else ["gcc", "gxx"]
    return [
        f"sysroot_{subdir} {settings.glibc}.*",
        *(f"{c}_impl_{subdir} {settings.gcc}.*" for c in compilers),
    ]


def _python_spec(version: str) -> str:
    build = f" *_cp{version.replace('.', '')}" if version.endswith("t") else ""
    return f"python {version.removesuffix('t')}.*{build}"


def _check_host_can_run(glibc: str) -> None:
    """The toolchain's programs run here, and so do some that it compiles."""
    library, version = platform.libc_ver()
    if library != "glibc" or numbers_in(version) < numbers_in(glibc):
        raise TierwheelError(
            f"building for glibc {glibc} needs a host with that glibc or a later one, and this "
            f"has {version if library == 'glibc' else 'none'}. Leave out --glibc"
        )
