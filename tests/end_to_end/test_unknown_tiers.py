"""A tier that this release does not know runs nowhere, however it is stated."""

import pytest

from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.programs import make_environment, program, refusal, run, tierwheel
from tests.support.wheels import TAG, make_wheel

pytestmark = [pytest.mark.slow, needs_linux_x86_64]


@pytest.mark.parametrize(
    ("build", "fits"), [("5avx10", False), ("3sve", False), ("1noavx2", True), ("7cb3a1f", True)]
)
def test_doctor_and_a_lock_go_by_the_build_tag(tmp_path, build, fits):
    name = f"demo-1.0-{build}-{TAG}.whl"
    lock = tmp_path / "pylock.toml"
    lock.write_text(
        f'lock-version = "1.0"\n[[packages]]\nname = "demo"\nwheels = [{{name = "{name}"}}]'
    )
    for command in (["doctor", name], ["check", "--lock", lock]):
        result = tierwheel(*command, "--tier", "baseline" if fits else "avx512", check=False)
        assert result.returncode == (0 if fits else 1), result.stdout + result.stderr


@pytest.mark.parametrize(
    "stated", [{"tier": "avx10", "build": "1baseline"}, {"build": "5avx10"}], ids=["marker", "tag"]
)
def test_check_fails_on_an_installed_one(tmp_path, stated):
    python = make_environment(tmp_path / "env")
    wheel = make_wheel(tmp_path, **stated)
    run(program("uv"), "pip", "install", "--python", python, "--offline", wheel)
    result = tierwheel("check", "--python", python, "--tier", "avx512", check=False)
    assert result.returncode == 1
    assert "demo 1.0 is installed for avx10, but no CPU is known to run that" in result.stdout


def test_adopt_asks_for_the_tier_unless_the_tag_spells_one_of_ours(tmp_path):
    out = ["-o", tmp_path / "out"]
    assert "names avx10. Pass --tier" in refusal(
        "adopt", make_wheel(tmp_path, build="5avx10"), *out
    )
    assert "-3avx2-" in tierwheel("adopt", make_wheel(tmp_path, build="1_AVX2"), *out).stdout
    assert "-1baseline-" in tierwheel("adopt", make_wheel(tmp_path, build="1noavx2"), *out).stdout
