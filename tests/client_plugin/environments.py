"""Virtual environments that the client's tests install into."""

import platform
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import downloads
from tests.support.programs import make_environment, program, refusal, run, tierwheel
from tests.support.wheels import PYTHON, sha256_of

PIPS = {"pip": "pip", "old-pip": "pip==23.2.1"}

needs_linux_x86_64 = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="the test wheels are for Linux on x86-64",
)
drives_installers = [pytest.mark.slow, needs_linux_x86_64]


def platform_tag(name):
    return f"{PYTHON}-{PYTHON}-{name}"


def hashed(requirement, *wheels):
    """A line of a requirements file, as pip-compile writes it."""
    hashes = "".join(f" \\\n    --hash=sha256:{sha256_of(wheel)}" for wheel in wheels)
    return f"{requirement}{hashes}\n"


def tier_in(folder, module):
    """What the installed code itself says, whatever its metadata may."""
    return Path(folder, module, "__init__.py").read_text().split("'")[1]


@dataclass
class Environment:
    python: Path
    # For every command: the index, its token and the installer.
    variables: dict

    @classmethod
    def create(cls, folder, installer, variables):
        """`installer` is a key of PIPS, `uv`, or None for an environment with no pip."""
        environment = cls(make_environment(folder), dict(variables))
        if installer in PIPS:
            # A link costs nothing, where installing pip costs seconds.
            [pip] = downloads.tool(PIPS[installer]).parent.glob("lib/*/site-packages/pip")
            (environment.site / "pip").symlink_to(pip)
        elif installer == "uv":
            program("uv")
            environment.variables["TIERWHEEL_INSTALLER"] = "uv"
        return environment

    @property
    def site(self):
        return next(self.python.parents[1].glob("lib/*/site-packages"))

    def tierwheel(self, command, *args, env=None, **options):
        env = self.variables | (env or {})
        return tierwheel(command, "--python", self.python, *args, env=env, **options)

    def install(self, tier, *args, **options):
        return self.tierwheel("install", "--tier", tier, *args, **options)

    def refusal(self, command, *args, env=None, **options):
        env = self.variables | (env or {})
        return refusal(command, "--python", self.python, *args, env=env, **options)

    def put(self, *wheels):
        """Install files with no help from Tierwheel."""
        install = [program("uv"), "pip", "install", "--python", self.python, "--offline"]
        run(*install, "--no-deps", "--reinstall", "--link-mode=copy", *wheels)

    def tier_of(self, module):
        return tier_in(self.site, module)

    def stamp(self, module):
        """Changes when the package is installed again."""
        [record] = self.site.glob(f"{module}-*.dist-info/RECORD")
        return record.stat().st_ino, record.stat().st_ctime_ns
