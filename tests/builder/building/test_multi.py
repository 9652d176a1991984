"""`build --multi`"""

import json
from pathlib import Path

import pytest

from tests.builder.building.harness import build, write
from tests.support.cpus import emulator
from tests.support.programs import needs_x86_64, refusal, tierwheel
from tierwheel.wheels.reader import read_wheel

pytestmark = [pytest.mark.slow, needs_x86_64]

TWO_TIERS = 'tiers = ["baseline", "avx2"]\n'


def test_the_multi_wheel_is_tested_on_each_cpu_and_follows_a_rebuilt_tier(project, tmp_path):
    emulator("avx2")
    is_multi = "'.tiers/' in open('/proc/self/maps').read()"
    report = f"import probe; print(probe.report().split()[2], {is_multi})"
    test = f'python -c "{report}" >> {tmp_path}/seen'
    write(project, recipe=f"{TWO_TIERS}multi = true\ntest = {json.dumps(test)}")
    multi = build(project)["multi"]
    assert (multi["status"], multi["audit"], multi["test"]) == ("built", "clean", "emulated")
    assert (tmp_path / "seen").read_text().splitlines()[2:] == ["baseline True", "avx2 True"]

    rebuilt = read_wheel(Path(build(project, "--tier", "avx2", "--rebuild", 2)["multi"]["wheel"]))
    assert rebuilt.name.build_tag == "1multi_r02"
    assert [name.split("-")[2] for name in rebuilt.marker.combined_from] == [
        "1baseline",
        "3avx2_r02",
    ]
    alone = tierwheel("build", project, "--tier", "avx2", "-o", "elsewhere")
    assert "lacks some of its tiers" in alone.stderr


def test_a_multi_wheel_that_fails_its_test_or_has_nothing_to_pick_is_not_written(project):
    write(project, recipe=f'{TWO_TIERS}keep-baseline = ["probe.so"]')
    assert "probe.so stays at baseline" in refusal("build", project, "--multi")
    write(project, recipe=TWO_TIERS)
    fails = "python -c \"import probe; exit('hwcaps' in open('/proc/self/maps').read())\""
    emulator("avx2")
    assert "probe multi: the test" in refusal("build", project, "--multi", "--test", fails)
    assert sorted(path.name.split("-")[2] for path in Path("dist").iterdir()) == [
        "1baseline",
        "3avx2",
    ]


def test_the_flag_is_refused_for_another_platform_and_the_recipe_s_key_is_not(project):
    plan = ("build", project, "--dry-run", "--platform", "macos")
    assert "only glibc" in refusal(*plan, "--multi", exit_code=2)
    write(project, recipe="multi = true")
    assert "multi" not in tierwheel(*plan).stdout.replace(str(project), "")
    write(project, recipe='multi = "yes"')
    assert "true or false" in refusal(*plan, exit_code=2)
