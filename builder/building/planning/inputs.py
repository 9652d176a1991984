"""Gathers all that decides a job's result, and digests it into the cache's key."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from builder.building.planning.jobs import Job
from builder.building.planning.layout import JobLayout
from builder.cache import in_use
from builder.environment import inherited_variables
from builder.inputs.recipes.targets import MACOS
from builder.inputs.sources.fetch import Source
from builder.inputs.sources.git import read_patch
from builder.inputs.sources.tree import Tree
from builder.toolchain.compilers import Compiler, find_compilers, main_compiler, rust_compiler
from builder.toolchain.fetched import Toolchain, fetch_toolchain
from builder.toolchain.interpreters import find_interpreter
from tierwheel import __version__
from tierwheel.errors import TierwheelError
from tierwheel.files import sha256_of
from tierwheel.python.interpreter import Interpreter

_READ_BY_BUILDS = re.compile(
    r"(C|CXX|CPP|LD|F|RUST|ARCH)FLAGS|LD(CXX)?SHARED|_?CL_?|(C|LIBRARY_|PKG_CONFIG_)PATH"
    r"|CMAKE_(?!BUILD_PARALLEL_LEVEL)\w+|(SKBUILD|SETUPTOOLS_SCM|MATURIN|CARGO_PROFILE)_\w+"
    r"|MACOSX_DEPLOYMENT_TARGET|SOURCE_DATE_EPOCH|GOFLAGS|CGO_\w+|CARGO_\w+_RUSTFLAGS"
)
_FORTRAN = {".f", ".for", ".f77", ".f90", ".f95", ".f03", ".f08", ".pyf"}
# Rises when the cache must hold more about a wheel than it did.
_FACTS_FORMAT = 5


@dataclass(frozen=True)
class Inputs:
    layout: JobLayout
    source: Source
    interpreter: Interpreter
    # None for a job that builds with the host's own compilers.
    toolchain: Toolchain | None
    # The user's and the recipe's variables, in which the compilers were found.
    env: Mapping[str, str]
    compilers: Mapping[str, Compiler]
    # Its version and its target, if the package has Rust code.
    rust: tuple[str, str] | None
    key: str

    @property
    def job(self) -> Job:
        return self.layout.job

    @property
    def main_compiler(self) -> Compiler:
        return main_compiler(self.compilers, self.job.target)


def gather_inputs(job: Job, source: Source, cache: Path, trainer_key: str = "") -> Inputs:
    settings, inherited = job.settings, inherited_variables()
    toolchain = None
    if settings.glibc:
        has_fortran = any(path.suffix.lower() in _FORTRAN for path in source.tree.entries())
        toolchain = fetch_toolchain(settings, job.target, job.python, has_fortran, cache)
    interpreter = toolchain.interpreter if toolchain else find_interpreter(job.python)
    # A path can end up in compiled code, so it depends on the source alone, wherever that lies.
    # A profile knows code by its paths, so tiers that may share one share their folder.
    tier = None if settings.train else job.tier.name
    place = digest_of(source.sha256, job.package.subdirectory, interpreter.version, tier)
    folder = workspaces_root() / place[:12]
    # A build tool cannot see a profile's flags, so it would keep instrumented objects for ever.
    own = f"{job.package.name}-{hashlib.sha256(job.package.name.encode()).hexdigest()[:8]}"
    kept = folder / "kept" if settings.train else in_use(cache / "kept" / own)
    layout = JobLayout(job, folder, kept, source.tree.prefix)
    env = inherited | layout.recipe_variables(inherited)
    env |= toolchain.variables(layout.libraries, env) if toolchain else {}
    compilers = find_compilers(env, interpreter.build_variables, job.target)
    project = source.tree.root / job.package.subdirectory
    rust = _rust_for(project, settings.steps, env)
    commands = [*settings.steps, *settings.env.values()]
    mentioned = set(re.findall(r"[$%]\{?(\w+)", " ".join(commands))) - {"PATH"}
    key = digest_of(
        [__version__, _FACTS_FORMAT],
        [source.sha256, source.description, source.history, job.package.subdirectory],
        [job.tier.name, str(job.target), interpreter.identity, rust],
        toolchain and [toolchain.exact_names, settings.libraries],
        {name: [each.program, each.arguments, each.banner] for name, each in compilers.items()},
        {n: v for n, v in inherited.items() if n in mentioned or _READ_BY_BUILDS.fullmatch(n)},
        # On macOS, the tag sets the deployment target.
        settings.platform_tag if job.target.system == MACOS else None,
        [hashlib.sha256(read_patch(patch)).hexdigest() for patch in settings.patches],
        [settings.requires, settings.env, settings.config_settings, settings.flags, settings.math],
        [settings.steps, settings.wheel],
        digests_of_files(re.findall(r"\{recipe\}/([^\s'\";&|]+)", " ".join(commands)), job),
    )
    if settings.train:
        files = digests_of_files(words_of(settings.train), job)
        key = digest_of(key, settings.train, settings.test_requires, files, trainer_key)
    return Inputs(layout, source, interpreter, toolchain, env, compilers, rust, key)


def workspaces_root() -> Path:
    owner = f"-{os.getuid()}" if hasattr(os, "getuid") else ""
    return Path(tempfile.gettempdir()).resolve() / f"tierwheel{owner}"


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def words_of(command: str) -> list[str]:
    """Those that may name a file that it reads."""
    command = re.sub(r">\s*[^\s'\";&|]+|\{recipe\}/", "", command)
    quoted = [word for _, word in re.findall(r"(['\"])(.+?)\1", command)]
    modules = [
        name.replace(".", "/") for name in re.findall(r"(?:-m|import|from) ([\w.]+)", command)
    ]
    scripts = [f"{name}.py" for name in modules]
    return [*re.findall(r"[^\s'\";&|=:<]+", command), *quoted, *modules, *scripts]


def digests_of_files(names: Iterable[str], job: Job) -> dict[str, str]:
    """The scripts beside a recipe that its commands name. Other words are ignored."""
    digests = {}
    for name in names:
        path = job.package.folder / name
        if os.path.isfile(path):  # noqa: PTH113 (a word may be too long to be a path)
            digests[name] = sha256_of(path)
        elif re.fullmatch(r"\w[\w./-]{0,200}", name) and path.is_dir():
            digests[name] = Tree(path).digest()
    return digests


def needs_rust(project: Path, steps: Iterable[str]) -> bool:
    pyproject = project / "pyproject.toml"
    text = pyproject.read_text("utf-8", "replace") if pyproject.is_file() else ""
    has_rust_backend = re.search(r"""["'](maturin|setuptools.rust)\b""", text)
    return bool(has_rust_backend) or any(re.search(r"\bcargo\s", step) for step in steps)


def _rust_for(
    project: Path, steps: Iterable[str], env: Mapping[str, str]
) -> tuple[str, str] | None:
    is_needed = needs_rust(project, steps)
    # A C library may have a Cargo.toml only for its Rust users.
    rust = rust_compiler(env, project) if is_needed or (project / "Cargo.toml").is_file() else None
    if is_needed and not rust:
        raise TierwheelError("it has Rust code, and no working cargo is on PATH. Install Rust")
    return rust
