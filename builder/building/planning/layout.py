"""Where a job works, and the placeholders and variables that its commands see."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from builder.building.planning.jobs import Job
from builder.building.portability.platform_tags import macos_variables
from builder.environment import python_in
from builder.inputs.recipes.placeholders import FLAG_PLACEHOLDERS, Values, fill_value, names_in
from builder.inputs.recipes.targets import LINUX, MACOS, WINDOWS, Target
from builder.toolchain.compilers import Compiler, usual_compiler
from builder.toolchain.flags import TierFlags, assumed_flags, math_flags
from tierwheel.compilers.shims import go_level
from tierwheel.tiers import X86_64

# The earliest date that a zip archive can hold.
_FIXED_DATE = "315532800"
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class JobLayout:
    job: Job
    workspace: Path
    # Outlives the workspace, for a build tool's own cache.
    kept: Path
    # The source's folder within its repository, where the copy takes that in.
    prefix: Path = Path()

    @property
    def checkout(self) -> Path:
        return self.workspace / "src"

    @property
    def tree(self) -> Path:
        return self.checkout / self.prefix

    @property
    def project(self) -> Path:
        return self.tree / self.job.package.subdirectory

    @property
    def scratch(self) -> Path:
        return self.workspace / "tmp"

    @property
    def build(self) -> Path:
        """For a backend that would choose a random one."""
        return self.workspace / "build"

    @property
    def libraries(self) -> Path:
        return self.workspace / "libraries"

    @property
    def training(self) -> Path:
        """The environment that an instrumented wheel is installed in."""
        return self.workspace / "training"

    @property
    def environment(self) -> Path:
        return self.workspace / "env"

    @property
    def python(self) -> Path:
        return python_in(self.environment, self.job.target)

    def placeholders(self, compiler: Compiler, flags: TierFlags) -> Values:
        job, extra = self.job, self.job.settings.flags
        own = [*flags.tier, *math_flags(compiler, job.tier, job.settings.math), *extra]

        def spelled_for(system: str) -> list[str]:
            usual = usual_compiler(Target(system, job.target.architecture))
            if usual.takes_msvc_flags == compiler.takes_msvc_flags:
                return own
            tier_flags = assumed_flags(usual, job.tier, job.target).tier
            return [*tier_flags, *math_flags(usual, job.tier, job.settings.math), *extra]

        return {
            "gcc_flags": spelled_for(LINUX),
            "msvc_flags": spelled_for(WINDOWS),
            # --copt is for target code. Bazel's own tools take --host_copt, and stay runnable.
            "bazel_flags": [f"--copt={flag}" for flag in own],
            **job.test_placeholders(self.python),
            "source": [str(self.project)],
            "scratch": [str(self.scratch)],
            "cache": [str(self.kept)],
            "libraries": [str(self.libraries)],
        }

    def variables(self, placeholders: Values, inherited: Mapping[str, str]) -> dict[str, str]:
        """What a build's commands get on top of `inherited`, apart from the wrappers."""
        variables = {"SOURCE_DATE_EPOCH": inherited.get("SOURCE_DATE_EPOCH") or _FIXED_DATE}
        # What a build installs for itself is compiled for the tier, so no shared cache may keep it.
        for name, folder in (
            ("PIP_CACHE_DIR", "pip-cache"),
            ("UV_CACHE_DIR", "uv-cache"),
            ("CARGO_TARGET_DIR", "cargo"),
            ("CARGO_BUILD_BUILD_DIR", "cargo"),
            ("TMP" if self.job.target.system == WINDOWS else "TMPDIR", "tmp"),
        ):
            variables[name] = str(self.workspace / folder)
        variables["PYTHONHASHSEED"] = "0"
        for name, value in self.job.settings.env.items():
            variables[name] = expand_variables(fill_value(value, placeholders), inherited)
        if self.job.target.architecture == X86_64:
            variables["GOAMD64"] = f"v{go_level(self.job.tier, self.job.settings.math)}"
        if self.job.target.system == MACOS:
            tag = self.job.settings.platform_tag
            variables |= macos_variables(tag, self.job.target, {**inherited, **variables})
        return variables

    def recipe_variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """The recipe's `env` before any compiler is known, since that may choose one."""
        usual = usual_compiler(self.job.target)
        placeholders = self.placeholders(
            usual, assumed_flags(usual, self.job.tier, self.job.target)
        )
        variables = self.variables(placeholders, inherited)
        return {name: variables[name] for name in self.job.settings.env}


def flag_placeholders_of(job: Job) -> set[str]:
    """Those that custom steps use. A recipe that uses one passes the flags on by itself."""
    settings = job.settings
    used = names_in([*settings.steps, *settings.env.values()]) if settings.steps else set()
    return used & set(FLAG_PLACEHOLDERS)


def is_intercepted(job: Job) -> bool:
    """Under Bazel, wrappers would compile the build's own tools for the tier too."""
    return "bazel_flags" not in flag_placeholders_of(job)


def expand_variables(text: str, inherited: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda match: inherited.get(match[1], ""), text)
