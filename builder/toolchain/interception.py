"""Puts a wrapper in front of every compiler that a build could reach."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.targets import WINDOWS, Target
from builder.toolchain.compilers import Compiler, Family, main_compiler
from builder.toolchain.flags import TierFlags, math_flags
from tierwheel.compilers.rewriting import WRAPS_ON_OVERFLOW, Policy, without_rust_features
from tierwheel.compilers.shims import single_flags, wrap_cargo, wrap_path, write_shim
from tierwheel.tiers import X86_64, Tier

WRAPPING = ("-fwrapv", WRAPS_ON_OVERFLOW)


@dataclass(frozen=True)
class ProfileFlags:
    """What one pass of a profile-guided build adds, or the check for overflow."""

    # Which family `flags` are spelled for. The other one's compilers get none.
    is_for_gcc: bool = True
    flags: Sequence[str] = ()
    hooks: Sequence[str] = ()
    rust: Sequence[str] = ()


@dataclass(frozen=True)
class Interception:
    """How one tier's flags get to the compilers."""

    tier: Tier
    target: Target
    settings: Settings
    workspace: Path
    compilers: Mapping[str, Compiler]
    flags: TierFlags
    # The triple that Cargo builds for, if the package has Rust code.
    rust_target: str | None = None
    # Python's own CFLAGS, and those of them that exceed the tier.
    python_flags: Sequence[str] = ()
    python_flags_above: Sequence[str] = ()
    # The cache's folder of fetched toolchains, if the compilers are from there.
    toolchains: Path | None = None
    profile: ProfileFlags = ProfileFlags()
    # Set for a survey. See `wrapper._can_wait`.
    defers: bool = False

    @property
    def rust_flags(self) -> tuple[str, ...]:
        return (f"-Ctarget-cpu={self.tier.march}",) if self.target.architecture == X86_64 else ()

    @property
    def journal(self) -> Path:
        """Where the wrappers record their calls."""
        return Path(self._policy().journal)

    def install(self, env: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables that lead a build to the wrappers."""
        if self.target.system == WINDOWS:
            return self.windows_variables(env)
        policy = self._policy()
        folder = Path(policy.wrappers)
        self.journal.mkdir()
        (self.journal / "started").touch()
        variables = wrap_path(policy, env, self.target.architecture, self._with_profile)
        for variable, compiler in self.compilers.items():
            # Build systems tell compilers apart by their file names.
            name = Path(compiler.program).name
            # They also split CC at spaces, so a wrapper in such a folder is found through PATH.
            has_space = " " in str(folder)
            script = folder / name if has_space else folder / f"for-{variable}" / name
            command = [*compiler.launcher, compiler.program]
            own = policy._replace(command=command, preset=compiler.arguments)
            write_shim(script, self._with_profile(own))
            variables[variable] = name if has_space else str(script)
        as_rustc = policy._replace(is_rustc=True, tier_flags=[*self.rust_flags, *self.profile.rust])
        if rustc := shutil.which("rustc", path=env.get("PATH")):
            write_shim(folder / "rustc", as_rustc._replace(preset=[rustc]))
        if self.rust_target:
            variables["RUSTC_WRAPPER"] = str(wrap_cargo(as_rustc, env))
            variables["CARGO_BUILD_TARGET"] = self.rust_target
        return variables

    def windows_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """MSVC is found by absolute path, but it reads CL, and it has no `native` to undo."""
        compiler = main_compiler(self.compilers, self.target)
        flags = [*self.flags.tier, *math_flags(compiler, self.tier, self.settings.math)]
        variables = {
            "CL": " ".join([env.get("CL", ""), *flags]).strip(),
            "_CL_": " ".join([env.get("_CL_", ""), *self.settings.flags, "/Brepro"]).strip(),
            "_LINK_": f"{env.get('_LINK_', '')} /Brepro".strip(),
            "DISTUTILS_USE_SDK": "1",
        }
        if self.rust_target:
            inherited = without_rust_features(env.get("RUSTFLAGS", ""))
            variables["RUSTFLAGS"] = " ".join([inherited, *self.rust_flags]).strip()
            variables["CARGO_BUILD_TARGET"] = self.rust_target
        return variables

    def was_reached(self) -> bool | None:
        """Whether package code was compiled with the flags. None where nothing records it."""
        if self.target.system == WINDOWS:
            return None if all(c.takes_msvc_flags for c in self.compilers.values()) else False
        return Path(self._policy().wrappers, "reached").exists()

    def _with_profile(self, policy: Policy) -> Policy:
        program, profile = policy.command[-1], self.profile
        known = {each.program: each.family is Family.GCC for each in self.compilers.values()}
        is_gcc = known.get(program, "clang" not in Path(program).resolve().name)
        if is_gcc != profile.is_for_gcc:
            return policy
        return policy._replace(
            profile_flags=profile.flags, profile_hooks=profile.hooks, profiles_by_object=is_gcc
        )

    def _policy(self) -> Policy:
        # Stock was built to wrap on overflow, even if this Python was not.
        wrapping = "-fwrapv" if "-fwrapv" in self.python_flags else WRAPS_ON_OVERFLOW
        levels = [flag for flag in self.python_flags if re.fullmatch(r"-O\w*", flag)]
        kept, dropped = [wrapping, *levels[-1:]], [*self.python_flags_above]
        if self.settings.assume_no_overflow:
            kept, dropped = levels[-1:], [*dropped, *WRAPPING]
        return Policy(
            str(self.workspace),
            tier_flags=self.flags.tier,
            single_flags=single_flags(self.tier),
            math=self.settings.math,
            extra_flags=self.settings.flags,
            isa_note=self.flags.isa_note,
            prefix_map_option=self.flags.prefix_map_option,
            keeps_files=True,
            defers=self.defers,
            toolchains=str(self.toolchains) if self.toolchains else None,
            python_flags=self.python_flags,
            python_flags_dropped=dropped,
            python_flags_kept=kept,
        )
