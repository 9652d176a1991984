"""Each binary is decoded once, and what the cache holds is never stale."""

import shutil
import sys

import pytest

from builder.audit.code import functions
from tests.builder.audit.corpus import MODULE, V3, audit, dispatch, kernel, module
from tests.support.programs import ROOT, run
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TIERWHEEL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def decoded(monkeypatch):
    binaries, survey = [], functions.survey
    monkeypatch.setattr(
        functions, "survey", lambda binary: binaries.append(binary) or survey(binary)
    )
    return binaries


@pytest.fixture(scope="module")
def stray(gcc):
    return gcc.library([module(), kernel("work", V3)])


def test_a_binary_is_decoded_once_whatever_wheel_folder_or_tier(gcc, tmp_path, stray, decoded):
    first = audit(tmp_path, {MODULE: stray})
    assert audit(tmp_path, {MODULE: stray}) == first
    files = {"moved/native.so": stray, "other.so": gcc.library([kernel("work")])}
    moved = audit(tmp_path, files, "sse4")
    assert {each.file for each in moved.violations} == {"moved/native.so"}
    assert len(decoded) == 2


def test_a_library_is_judged_again_when_what_links_it_changes(gcc, tmp_path):
    parts = [*dispatch("CPUID"), kernel("stray", V3)]
    vendored = gcc.library(parts, "-Wl,-soname,libvendor.so", name="libvendor.so")
    for called, verdict in [("work", "dispatches"), ("stray", "violates"), ("work", "dispatches")]:
        files = {MODULE: gcc.library([module(called)], vendored), "libvendor.so": vendored}
        assert audit(tmp_path, files).verdict == verdict


def test_python_sources_are_read_every_time(tmp_path, stray):
    checked = {MODULE: stray, "demo/a.py": "if has_avx2: from . import native"}
    assert audit(tmp_path, checked).verdict == "dispatches"
    assert audit(tmp_path, {MODULE: stray}).verdict == "violates"


def test_what_a_platform_always_has_does_not_carry_over_to_another(gcc, tmp_path):
    files = {MODULE: gcc.library([module(), kernel("work", "-msse4.1")])}
    assert audit(tmp_path, files, tag="cp311-cp311-macosx_11_0_x86_64").verdict == "clean"
    assert audit(tmp_path, files).verdict == "violates"


def test_changed_rules_do_not_get_the_old_findings(tmp_path, stray):
    wheel = make_wheel(tmp_path, files={MODULE: stray.read_bytes()})
    for package in ("builder", "tierwheel"):
        shutil.copytree(ROOT / package, tmp_path / package)
    command = [sys.executable, "-m", "tierwheel", "audit", wheel]
    assert "never asks" in run(*command, cwd=tmp_path, check=False).stdout
    rules = tmp_path / "builder" / "audit" / "rules.py"
    rules.write_text(rules.read_text().replace("never asks", "does not ask"))
    assert "does not ask" in run(*command, cwd=tmp_path, check=False).stdout


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-9], lambda text: text.replace("avx", "sse"), lambda _: "7"]
)
def test_a_damaged_entry_is_not_believed(tmp_path, cache, stray, damage):
    first = audit(tmp_path, {MODULE: stray})
    for entry in (cache / "audits").iterdir():
        entry.write_text(damage(entry.read_text()))
    assert audit(tmp_path, {MODULE: stray}) == first


def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path, cache, stray):
    cache.write_text("a file")
    assert audit(tmp_path, {MODULE: stray}).verdict == "violates"
