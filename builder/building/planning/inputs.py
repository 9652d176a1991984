"""Gathers all that decides a job's result, and digests it into the cache's key."""

import hashlib
import json
import os
import platform
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from builder.building.cache import WheelCache
from builder.building.planning.jobs import Job
from builder.building.planning.layout import JobLayout
from builder.building.portability.platform_tags import host_tag
from builder.cache import in_use
from builder.environment import inherited_variables
from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.placeholders import names_in
from builder.inputs.recipes.targets import GLIBC_VERSIONS, MACOS
from builder.inputs.sources.fetch import Source
from builder.inputs.sources.git import read_patch
from builder.inputs.sources.locations import declared_release
from builder.inputs.sources.tree import Tree
from builder.inputs.stock.libraries import conda_specs, providers
from builder.inputs.stock.modules import StockModules, fetch_stock_modules
from builder.inputs.stock.reach import glibc_within, numbers_in, oldest_glibc
from builder.toolchain.compilers import Compiler, find_compilers, main_compiler, rust_compiler
from builder.toolchain.fetched import Toolchain, fetch_toolchain
from builder.toolchain.interpreters import find_interpreter
from tierwheel import __version__
from tierwheel.errors import TierwheelError
from tierwheel.files import sha256_of
from tierwheel.python.interpreter import Interpreter
from tierwheel.tiers import BASELINE, Tier
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.tags import Platform

_READ_BY_BUILDS = re.compile(
    r"(C|CXX|CPP|LD|F|RUST|ARCH)FLAGS|LD(CXX)?SHARED|_?CL_?|(C|LIBRARY_|PKG_CONFIG_)PATH"
    r"|CMAKE_(?!BUILD_PARALLEL_LEVEL)\w+|(SKBUILD|SETUPTOOLS_SCM|MATURIN|CARGO_PROFILE)_\w+"
    r"|MACOSX_DEPLOYMENT_TARGET|SOURCE_DATE_EPOCH|GOFLAGS|CGO_\w+|CARGO_\w+_RUSTFLAGS"
)
_FORTRAN = {".f", ".for", ".f77", ".f90", ".f95", ".f03", ".f08", ".pyf"}
# Rises when the cache must hold more about a wheel than it did.
_FACTS_FORMAT = 6


@dataclass(frozen=True)
class Inputs:
    layout: JobLayout
    source: Source
    cache: WheelCache
    # Stands for another way to train than the job's own `train`.
    trainer_key: str
    interpreter: Interpreter
    # None for a job that builds with the host's own compilers.
    toolchain: Toolchain | None
    # The user's and the recipe's variables, in which the compilers were found.
    env: Mapping[str, str]
    compilers: Mapping[str, Compiler]
    # Its version and its target, if the package has Rust code.
    rust: tuple[str, str] | None
    # Of all that the source's commands depend on, and of the whole job.
    source_key: str
    key: str
    # For a build of single modules: the stock wheel, the folder of its survey, and the libraries
    # that the modules link, by the names that -l takes.
    stock: StockModules | None = None
    survey: Path | None = None
    providers: Mapping[str, Path] = field(default_factory=dict)

    @property
    def job(self) -> Job:
        return self.layout.job

    @property
    def is_stocks_own(self) -> bool:
        """The baseline of a build of single modules is the stock wheel, with a marker."""
        return bool(self.stock) and self.job.tier == BASELINE

    @property
    def main_compiler(self) -> Compiler:
        return main_compiler(self.compilers, self.job.target)

    def for_tier(self, tier: Tier) -> "Inputs":
        return gather_inputs(
            replace(self.job, tier=tier), self.source, self.cache, self.trainer_key
        )


def gather_inputs(job: Job, source: Source, cache: WheelCache, trainer_key: str = "") -> Inputs:
    settings, inherited = job.settings, inherited_variables()
    stock = _stock_modules(job, source, cache.root) if settings.modules else None
    toolchain, wanted = None, _like_stock(settings, stock) if stock else settings
    if wanted.glibc:
        has_fortran = any(path.suffix.lower() in _FORTRAN for path in source.tree.entries())
        toolchain = fetch_toolchain(wanted, job.target, job.python, has_fortran, cache.root)
    interpreter = toolchain.interpreter if toolchain else find_interpreter(job.python)
    # A path can end up in compiled code, so it depends on the source alone, wherever that lies.
    # A profile knows code by its paths, so tiers that may share one share their folder.
    tier = None if settings.train else job.tier.name
    place = digest_of(source.sha256, job.package.subdirectory, interpreter.version, tier)
    folder = workspaces_root() / place[:12]
    # A build tool cannot see a profile's flags, so it would keep instrumented objects for ever.
    own = f"{job.package.name}-{hashlib.sha256(job.package.name.encode()).hexdigest()[:8]}"
    kept = folder / "kept" if settings.train else in_use(cache.root / "kept" / own)
    layout = JobLayout(job, folder, kept, source.tree.prefix)
    env = inherited | layout.recipe_variables(inherited)
    env |= toolchain.variables(layout.libraries, env) if toolchain else {}
    compilers = find_compilers(env, interpreter.build_variables, job.target)
    project = source.tree.root / job.package.subdirectory
    rust = _rust_for(project, settings.steps, env)
    commands = [*settings.steps, *settings.env.values()]
    mentioned = set(re.findall(r"[$%]\{?(\w+)", " ".join(commands))) - {"PATH"}
    source_key = digest_of(
        [__version__, _FACTS_FORMAT],
        [source.sha256, source.description, source.history, job.package.subdirectory],
        [str(job.target), interpreter.identity, rust],
        stock and [stock.listing.sha256, stock.chosen],
        toolchain and [toolchain.exact_names, settings.libraries],
        {name: [each.program, each.arguments, each.banner] for name, each in compilers.items()},
        {n: v for n, v in inherited.items() if n in mentioned or _READ_BY_BUILDS.fullmatch(n)},
        # On macOS, the tag sets the deployment target.
        settings.platform_tag if job.target.system == MACOS else None,
        [hashlib.sha256(read_patch(patch)).hexdigest() for patch in settings.patches],
        [settings.requires, settings.env, settings.config_settings],
        [settings.steps, settings.wheel],
        digests_of_files(re.findall(r"\{recipe\}/([^\s'\";&|]+)", " ".join(commands)), job),
    )
    key = digest_of(
        source_key, job.tier.name, settings.flags, settings.math, settings.assume_no_overflow
    )
    # A survey serves every tier, unless the recipe's variables tell the build of the tier.
    survey_key = key if names_in(settings.env.values()) else source_key
    if settings.train:
        training = " ".join(filter(None, [settings.train, settings.serve]))
        files = digests_of_files(words_of(training), job)
        key = digest_of(key, training, settings.test_requires, files, trainer_key)
    inputs = Inputs(
        layout,
        source,
        cache,
        trainer_key,
        interpreter,
        toolchain,
        env,
        compilers,
        rust,
        source_key,
        key,
    )
    if not stock:
        return inputs
    fetched = toolchain.libraries.folder / "lib" if toolchain and toolchain.libraries else None
    survey = in_use(cache.root / "surveys" / survey_key[:32])
    return replace(inputs, stock=stock, survey=survey, providers=providers(stock, fetched))


def _stock_modules(job: Job, source: Source, cache: Path) -> StockModules:
    project, version = declared_release(source.tree.root)
    name = re.sub(r"\W", "_", project or job.package.name)
    tag = host_tag(job.python_version, job.target)
    release = WheelName.parse(f"{name}-{version or job.package.version or 0}-{tag}.whl")
    return fetch_stock_modules(source, release, job.settings.modules, cache)


def _like_stock(settings: Settings, stock: StockModules) -> Settings:
    """With the libraries that stock's modules need, and for the glibc that it was built on."""
    libraries, glibc = conda_specs(stock, settings.libraries), settings.glibc
    built_on = max(Platform.parse(tag).oldest for tag in stock.name.platforms)
    is_older = oldest_glibc(stock.name.tags) and built_on < numbers_in(platform.libc_ver()[1])
    if not glibc and (libraries or (is_older and settings.copies_libraries)):
        glibc = glibc_within(built_on) or GLIBC_VERSIONS[0]
    return replace(settings, libraries=libraries, glibc=glibc)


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
