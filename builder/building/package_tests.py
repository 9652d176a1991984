"""Runs a package's own tests on our wheel and on stock's, and refuses what only ours fails."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from builder.building.planning.inputs import Inputs, digest_of
from builder.environment import Environment
from builder.toolchain.processes import CommandFailed, Runner
from tierwheel.files import sha256_of

_NOT_PASSED = ("failure", "error", "skipped")
_SOME_FAILED = 1


def check_package_tests(inputs: Inputs, wheel: Path, stock: Path | None, runner: Runner) -> None:
    """A test that only ours skips counts too, since that is how a lost feature shows."""
    settings = inputs.job.settings

    def outcomes(wheel: Path, whose: str) -> dict[str, str]:
        how = [inputs.interpreter.identity, settings.package_tests, settings.test_requires]
        key = digest_of("package tests", sha256_of(wheel), inputs.source.sha256, how)
        if not (kept := inputs.cache.recall(key)):
            runner.announce(f"running the package's tests on {whose}")
            inputs.cache.remember(key, kept := json.dumps(outcomes_of(inputs, wheel, runner, {})))
        return dict(json.loads(kept))

    ours = outcomes(wheel, "this wheel")
    if stock:
        theirs = outcomes(stock, "stock")
        worse = [name for name in theirs if not theirs[name] and ours.get(name) != ""]
    else:
        worse = [name for name, outcome in ours.items() if outcome not in ("", "skipped")]
    if worse:
        raise CommandFailed(
            f"{len(worse)} of the package's tests {'pass on stock alone' if stock else 'fail'}: "
            f"{', '.join(worse[:3])}. Build with stricter settings, or leave a test out with "
            "--deselect in 'package-tests'"
        )


def outcomes_of(
    inputs: Inputs, wheel: Path, runner: Runner, variables: Mapping[str, str]
) -> dict[str, str]:
    """By test. It is empty for one that passed. They run in a copy of the source."""
    settings = inputs.job.settings
    with tempfile.TemporaryDirectory(prefix="tierwheel-test-") as scratch:
        environment = Environment.create(inputs.interpreter, Path(scratch, "env"), runner)
        requirements = [str(wheel), "pytest", *settings.test_requires]
        environment.install(requirements, "installing for the package's tests")
        environment.prefer([wheel])
        folder = inputs.source.tree.copy_to(Path(scratch, "source")).root
        report = Path(scratch, "report.xml")
        command = [str(environment.python), "-m", "pytest", "-q", f"--junitxml={report}"]
        try:
            environment.run(
                "the package's tests",
                [*command, *settings.package_tests],
                folder / inputs.job.package.subdirectory,
                variables,
            )
        except CommandFailed as error:
            if error.returncode != _SOME_FAILED or not report.exists():
                raise
        return {
            f"{case.get('classname')}::{case.get('name')}": next(
                (part.tag for part in case if part.tag in _NOT_PASSED), ""
            )
            for case in ElementTree.parse(report).iter("testcase")
        }
