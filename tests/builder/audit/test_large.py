"""Binaries that are large enough for the audit to start workers."""

import subprocess
import time

import psutil
import pytest

from builder.audit.code.survey import MIN_PARALLEL_BYTES, survey
from builder.audit.formats.recognise import read_binary
from tests.builder.audit.corpus import MODULE, audit
from tests.support.programs import TIERWHEEL
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.slow


def one_byte_functions(gcc, count):
    source = gcc.new_path("many.s")
    source.write_text(f".fill {count}, 1, 0xc3\nvzeroall\nret\n")
    return gcc.library([(str(source),)])


def test_a_million_tiny_functions_are_read_in_groups_and_hide_nothing(gcc, tmp_path):
    binary = one_byte_functions(gcc, 1_000_000)
    assert len(survey(read_binary(binary, "ELF")).starts) < 50_000
    assert audit(tmp_path, {MODULE: binary}).verdict == "violates"


@pytest.mark.skipif(psutil.cpu_count() == 1, reason="one core gets no workers")
def test_workers_end_when_the_audit_is_killed(gcc, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    content = one_byte_functions(gcc, MIN_PARALLEL_BYTES).read_bytes()
    command = [*TIERWHEEL, "audit", make_wheel(tmp_path, files={MODULE: content})]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as parent:
        # A worker that is still starting fails anyway when its parent is gone.
        while not any(child.cpu_times().user > 0.6 for child in parent.children()):
            assert parent.poll() is None
            time.sleep(0.02)
        workers = parent.children()
        parent.kill()
    deadline = time.monotonic() + 30
    while (left := list(filter(is_running, workers))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for worker in left:
        worker.kill()
    assert not left


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
