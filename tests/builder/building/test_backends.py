"""Each backend's extension says which instruction sets it was compiled for."""

import os
from pathlib import Path

import pytest

from tests.builder.building.harness import (
    binaries_of,
    build,
    build_one,
    copy_project,
    report_of,
    search_paths_of,
)
from tests.support.programs import needs_x86_64, program
from tierwheel.wheels.reader import read_wheel

pytestmark = [pytest.mark.slow, needs_x86_64]
TOOLS = {
    "setuptools": ["gcc"],
    "cython": ["gcc"],
    "cmake": ["cmake", "ninja"],
    "meson": ["ninja"],
    "maturin": ["cargo"],
    "setuptools-rust": ["cargo"],
}


@pytest.mark.usefixtures("backends")
@pytest.mark.parametrize("backend", TOOLS)
def test_every_tier_is_compiled_for_itself_and_the_same_bytes_come_again(
    backend, tmp_path, monkeypatch
):
    for tool in TOOLS[backend]:
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(program(tool)).parent}")
    jobs = build(copy_project(backend, tmp_path / "project"))

    assert list(jobs) == ["baseline", "avx2", "avx512"]
    wheels = {tier: read_wheel(Path(job["wheel"])) for tier, job in jobs.items()}
    for tier, wheel in wheels.items():
        assert report_of(wheel.path) == f"{tier} optimised"
        assert wheel.tier.name == tier
        assert wheel.marker.audit.passed
        assert not any(map(search_paths_of, binaries_of(wheel.path).values()))
    assert wheels["avx2"].marker.audit.needs == "avx2"
    (tags,) = {wheel.name.tags for wheel in wheels.values()}
    assert all(tag.platform.startswith("manylinux") for tag in tags)

    elsewhere = copy_project(backend, tmp_path / "another folder")
    options = ["-o", "again", "--cache-dir", "another cache"]
    again = build_one(elsewhere, "avx2", *options, umask=0o077)
    assert again.read_bytes() == wheels["avx2"].path.read_bytes()


def test_bazel_gets_the_flags_for_target_code_and_not_for_its_tools(tmp_path):
    program("bazel")
    jobs = build(copy_project("bazel", tmp_path / "project"))
    assert list(jobs) == ["baseline", "avx2", "avx512"]
    for tier, job in jobs.items():
        assert report_of(job["wheel"]) == f"{tier} optimised, its tool for baseline"
        assert job["audit"] == "clean"
