"""The one ranking says what real pip and uv do."""

import platform
import random

import pytest

from tests.client_plugin.environments import PIPS, drives_installers
from tests.support import downloads
from tests.support.programs import make_environment, program, run
from tests.support.wheels import BUILD_TAGS, PYTHON, make_wheel
from tierwheel.python.interpreter import Interpreter
from tierwheel.ranking import Host, ListedFile, best_choice, installer_choice
from tierwheel.tiers import TIER_BY_NAME
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.tags import tags_taken_by

pytestmark = drives_installers

PROJECTS = 40
PYTHONS = [f"{PYTHON}-{PYTHON}", f"{PYTHON}-abi3", "cp38-abi3", "py3-none", "cp38-cp38"]
PLATFORMS = [
    "manylinux_2_17_x86_64",
    "manylinux_2_17_x86_64.manylinux_2_24_x86_64",
    "manylinux_2_24_x86_64",
    "manylinux_2_90_x86_64",
    "musllinux_1_2_x86_64",
]


def random_release(folder, project, seed):
    """Each wheel has a build tag of its own, since installers break an exact tie as they like."""
    chance = random.Random(seed)
    builds = [(tier, tag + r) for tier, tag in BUILD_TAGS.items() for r in ("", "_r02")]
    for tier, build in [(None, ""), *chance.sample([*builds, (None, "20240101")], 5)]:
        tag = f"{chance.choice(PYTHONS)}-{chance.choice(PLATFORMS)}" if build else "py3-none-any"
        yield make_wheel(
            folder,
            project,
            tier=tier,
            build=build,
            tag=tag,
            files={f"{project}/name.txt": f"{project}-1.0-{build and build + '-'}{tag}.whl"},
        )


@pytest.mark.parametrize(
    ("installer", "tier"), [("pip", "avx2"), ("old-pip", "sse4"), ("uv", "avx2")]
)
def test_installers_take_the_wheel_that_the_ranking_names(index, tmp_path, installer, tier):
    python = make_environment(tmp_path / "env")
    interpreter = Interpreter(python)
    expected, outranked = {}, 0
    for number in range(PROJECTS):
        wheels = list(random_release(tmp_path / "dist", f"p{number}", f"{installer}{number}"))
        index.upload(*wheels)
        files = [ListedFile(WheelName.parse(wheel.name)) for wheel in wheels]
        host = Host(TIER_BY_NAME[tier], interpreter.tags)
        expected[f"p{number}"] = installer_choice(files, host).filename
        outranked += installer_choice(files, host) != best_choice(files, host)
        # A page knows a host by one tag alone.
        glibc = "manylinux_{}_x86_64".format(platform.libc_ver()[1].replace(".", "_"))
        [tag] = WheelName.parse(f"a-1-{PYTHON}-{PYTHON}-{glibc}.whl").tags
        imagined = Host(host.tier, tags_taken_by(tag))
        assert installer_choice(files, imagined) == installer_choice(files, host)

    if installer == "uv":
        command = [program("uv"), "pip", "install", "--python", python]
    else:
        command = [downloads.tool(PIPS[installer]) / "pip", "--python", python, "install"]
    run(*command, "--index-url", index.view(tier), *expected)
    found = (tmp_path / "env").glob("lib/*/site-packages/p*/name.txt")
    assert {p.parent.name: p.read_text() for p in found} == expected
    assert outranked, "no release put the tags against the tier"
