"""Go's runtime asks the CPU, and then refuses to start below the level that it was built for."""

import pytest

from tests.builder.audit.corpus import SOURCES, audit
from tests.support.cpus import emulator
from tests.support.programs import program, run

pytestmark = pytest.mark.slow

TOOL = "demo-1.0.data/scripts/tool"


def go_program(gcc, level, system="linux"):
    target = gcc.new_path("tool")
    env = {"GOAMD64": level, "GOOS": system, "GOTOOLCHAIN": "local", "GOFLAGS": ""}
    run(program("go"), "build", "-ldflags=-s -w", "-o", target, SOURCES / "program.go", env=env)
    return target


@pytest.mark.parametrize(("level", "needs"), [("v1", "baseline"), ("v2", "sse4"), ("v3", "avx2")])
def test_a_go_program_needs_its_level(gcc, tmp_path, level, needs):
    tool = go_program(gcc, level)
    found = audit(tmp_path, {TOOL: tool})
    assert str(found.needs) == needs
    assert all(f"GOAMD64={level}" in each.why for each in found.violations)
    starts = run(*emulator("baseline"), tool, check=False).returncode == 0
    assert found.verdict == ("dispatches" if starts else "violates")
    at_its_tier = audit(tmp_path, {TOOL: tool}, needs)
    assert (at_its_tier.verdict, at_its_tier.notes) == ("dispatches", [])


@pytest.mark.parametrize(
    ("system", "level", "needs"), [("windows", "v4", "avx512"), ("darwin", "v3", "avx2")]
)
def test_the_level_is_read_in_every_format(gcc, tmp_path, system, level, needs):
    assert str(audit(tmp_path, {TOOL: go_program(gcc, level, system)}).needs) == needs
