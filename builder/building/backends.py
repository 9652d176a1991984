"""The two ways from a source tree to a wheel: a PEP 517 backend, or a recipe's own steps."""

import codecs
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from builder.building.planning.inputs import Inputs
from builder.building.planning.layout import JobLayout
from builder.building.portability.repair import with_patchelf
from builder.building.workspaces import remove_tree
from builder.environment import Environment, inherited_variables
from builder.inputs.recipes.placeholders import Values, fill_command
from builder.inputs.recipes.targets import LINUX
from builder.inputs.sources.git import apply_patches
from builder.toolchain.flags import TierFlags
from builder.toolchain.processes import CommandFailed, Stopped
from tierwheel.errors import TierwheelError

_INSTALLING = "installing build requirements"
_MESON = re.compile(r"(?i)meson.python")
_BUILDS_ANYWHERE = re.compile(r"(?i)meson.python|scikit.build.core")


def clear_workspace(inputs: Inputs) -> None:
    """Each compilation starts from this. Single modules take their libraries from the survey's."""
    layout = inputs.layout
    remove_tree(layout.workspace)
    layout.scratch.mkdir(parents=True)
    if inputs.toolchain and inputs.survey in (None, layout.workspace):
        inputs.toolchain.lay_out(layout.libraries)


def copy_source(inputs: Inputs) -> None:
    inputs.source.tree.copy_to(inputs.layout.checkout)
    apply_patches(inputs.job.settings.patches, inputs.layout.tree)


def build_variables(inputs: Inputs, environment: Environment, flags: TierFlags) -> dict[str, str]:
    """All but those that lead to the wrappers."""
    layout, env = inputs.layout, inherited_variables()
    env |= layout.variables(layout.placeholders(inputs.main_compiler, flags), env)
    if inputs.toolchain:
        env |= inputs.toolchain.variables(layout.libraries, env)
    return environment.variables(env)


def build_with_backend(
    layout: JobLayout,
    environment: Environment,
    env: Mapping[str, str],
    activity: str,
    for_meson: Mapping[str, str] | None = None,
) -> Path:
    """`for_meson` are more settings, if the backend is meson-python."""
    # Imported here, so that a cached build does not wait for them.
    import build
    import pyproject_hooks

    def run_hook(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        is_brief = "build_wheel" not in cmd
        doing = "asking the backend for its requirements" if is_brief else activity
        variables = {**env, **(extra_environ or {})}
        environment.runner.run(doing, cmd, variables, layout.project, is_brief)

    # The hook caller would repeat the backend's warnings here, between lines of progress.
    warnings.filterwarnings("ignore", category=pyproject_hooks.BuildBackendWarning)
    settings = layout.job.settings
    _drop_byte_order_mark(layout.project / "pyproject.toml")
    try:
        project = build.ProjectBuilder(layout.project, str(layout.python), run_hook)
        declared = project.build_system_requires | set(settings.requires)
        environment.install(sorted(declared), _INSTALLING)
        config = {**_fixed_build_folder(layout, declared), **settings.config_settings}
        if for_meson and any(map(_MESON.match, declared)):
            config |= for_meson
        asked_for = project.get_requires_for_build("wheel", config)
        environment.install(sorted(asked_for - declared), _INSTALLING)
        return Path(project.build("wheel", layout.workspace / "built", config))
    except build.BuildBackendException as error:
        if isinstance(error.exception, CommandFailed | Stopped):
            raise error.exception from None
        raise TierwheelError(f"{error} Check [build-system] in its pyproject.toml") from error
    except build.BuildException as error:
        raise TierwheelError(f"{error}. Fix the project") from error


def build_with_steps(
    layout: JobLayout, environment: Environment, env: Mapping[str, str], placeholders: Values
) -> Path:
    settings, runner = layout.job.settings, environment.runner
    environment.install(settings.requires, _INSTALLING)
    layout.kept.mkdir(parents=True, exist_ok=True)
    if layout.job.target.system == LINUX:
        env = with_patchelf(env, layout.workspace / "tools")
    # A wheel that came with the source was not built for this tier.
    for stale in layout.project.glob(settings.wheel):
        if stale.suffix == ".whl":
            stale.unlink()
    for number, step in enumerate(settings.steps, start=1):
        command = fill_command(step, placeholders, layout.job.target)
        runner.run(f"step {number} of {len(settings.steps)}", command, env, layout.project)
    wheels = sorted(path for path in layout.project.glob(settings.wheel) if path.suffix == ".whl")
    if len(wheels) != 1:
        found = ", ".join(wheel.name for wheel in wheels) or "no wheel"
        raise CommandFailed(
            f"after its steps, {settings.wheel!r} matches {found}. Make 'wheel' match exactly one",
            runner.tail(),
        )
    return wheels[0]


def _fixed_build_folder(layout: JobLayout, requirements: Iterable[str]) -> dict[str, str]:
    """These backends choose a random one and delete it. A profile and a survey need it again."""
    settings = layout.job.settings
    if not (settings.train or settings.modules) or not any(
        map(_BUILDS_ANYWHERE.match, requirements)
    ):
        return {}
    own = [(layout.project / "pyproject.toml").read_text("utf-8"), *settings.config_settings]
    is_chosen = not settings.modules and re.search(r"\bbuild-?dir\b", " ".join(own))
    return {} if is_chosen else {"build-dir": str(layout.build)}


def _drop_byte_order_mark(pyproject: Path) -> None:
    """A recipe may have one, but no backend reads it."""
    if pyproject.is_file() and (content := pyproject.read_bytes()).startswith(codecs.BOM_UTF8):
        pyproject.write_bytes(content.removeprefix(codecs.BOM_UTF8))
