"""What --glibc says to bad input, and how it fetches, on a channel of the tests' own."""

import signal
import socket
import subprocess
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from builder.toolchain.channel import Channel
from builder.toolchain.fetched import _check_host_can_run
from tests.builder.building.channels import lend_toolchain, make_channel
from tests.builder.building.harness import COMPILE, binaries_of, build_one, write
from tests.support.programs import TIERWHEEL, needs_x86_64, refusal, tierwheel
from tests.support.servers import start_http
from tierwheel.errors import TierwheelError

pytestmark = [pytest.mark.slow, needs_x86_64]
PACKAGES = [("libtiny", "1.0"), ("libtiny", "1.2"), ("libnew", "1.0", "__glibc >=2.34")]
PACKAGES += [("python", version) for version in ("3.40.0", "3.41.0", "3.41.7", "3.50.1")]
BUILD = ("build", "project", "--tier", "baseline")


@pytest.fixture
def channel(tmp_path):
    return make_channel(tmp_path / "the mirror", *PACKAGES)


@pytest.fixture
def needs_libtiny(project, tmp_path):
    lend_toolchain(tmp_path / "cache", "2.28")
    (project / "use.c").write_text("#include <libtiny.h>\nconst char used[] = LIBRARY;")
    recipe = 'glibc = "2.28"\nlibraries = ["libtiny<1.1"]'
    return write(project, script=f"$CC use.c {COMPILE}", recipe=recipe)


@pytest.mark.parametrize("typed", ["2.27", "3", "rhel8"])
def test_an_unknown_glibc_names_those_that_exist(project, typed):
    assert "2.17, 2.28, 2.34" in refusal(*BUILD, "--glibc", typed, exit_code=2)


@pytest.mark.parametrize("value", ['"2.28"', "2.28", '"2_28"', '"GLIBC 2.28"', '"manylinux_2_28"'])
def test_a_dry_run_says_what_it_would_fetch_however_the_glibc_is_spelled(project, value, tmp_path):
    write(project, recipe=f'glibc = {value}\nlibraries = "LibTiny >=1"')
    assert "gcc 14 for glibc 2.28, libtiny >=1\n" in tierwheel(*BUILD, "--dry-run").stdout
    assert not (tmp_path / "cache" / "toolchains").exists()


@pytest.mark.parametrize("platform", ["macos", "windows"])
def test_glibc_is_refused_for_another_system(project, platform):
    message = refusal(*BUILD, "--glibc", "2.28", "--platform", platform, "--dry-run")
    assert f"glibc is for builds on Linux, and this is {platform}" in message


@pytest.mark.parametrize("library", [("", ""), ("glibc", "2.17")])
def test_a_host_that_cannot_run_the_toolchain_is_refused(library, monkeypatch):
    monkeypatch.setattr("platform.libc_ver", lambda: library)
    with pytest.raises(TierwheelError, match="needs a host with that glibc or a later one"):
        _check_host_can_run("2.28")


def test_libraries_need_a_glibc_and_come_from_the_one_channel(project):
    write(project, recipe='libraries = ["zlib"]')
    assert "--glibc 2.28" in refusal(*BUILD)
    write(project, recipe='libraries = ["other::zlib"]')
    assert "not a package like" in refusal(*BUILD, exit_code=2)


def test_an_unknown_python_names_the_nearest(project, channel):
    message = refusal(*BUILD, "--glibc", "2.28", "--python", "3.42", "--channel", channel)
    assert message.endswith("The nearest are: python 3.40, python 3.41, python 3.50")
    assert "With --glibc, a missing version is fetched" in refusal(*BUILD, "--python", "3.42")


def test_an_unreachable_channel_fails_before_anything_compiles(project, tmp_path):
    write(project, script=f"touch '{tmp_path}/compiled'")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}/mirror"
        result = tierwheel(*BUILD, "--glibc", "2.28", "--channel", url, check=False)
    assert result.returncode == 1
    assert "cannot fetch gcc 14 for glibc 2.28" in result.stderr.splitlines()[-1]
    assert "secret" not in result.stderr
    assert not (tmp_path / "compiled").exists()


def test_a_silent_channel_is_given_up_and_a_slow_one_is_waited_for(channel, tmp_path, monkeypatch):
    class Slow(SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            time.sleep(3 if self.path.endswith("-0.tar.bz2") else 0)
            super().copyfile(source, output)

    def fetch_from(url):
        Channel(url, tmp_path / "lists").install("it", ["libtiny"], "x86_64", None, tmp_path / "p")

    monkeypatch.setattr("builder.toolchain.channel._FIRST_ANSWER_SECONDS", 2)
    silent = socket.create_server(("127.0.0.1", 0))
    with silent, pytest.raises(TierwheelError, match="no answer"):
        fetch_from(f"http://127.0.0.1:{silent.getsockname()[1]}")
    with start_http(partial(Slow, directory=channel)) as url:
        fetch_from(url)
    assert (tmp_path / "p" / "include" / "libtiny.h").exists()


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ("libtyni", "The nearest are: libtiny, "),
        ("libtiny=1.1", "The nearest are: libtiny 1.0, libtiny 1.2"),
        ("libnew", "has no libnew for glibc 2.28"),
    ],
)
def test_an_unknown_library_names_the_nearest(needs_libtiny, channel, spec, said):
    write(needs_libtiny, recipe=f'glibc = "2.28"\nlibraries = ["{spec}"]')
    assert said in refusal(*BUILD, "--channel", channel.name)


def test_a_package_that_does_not_match_its_hash_is_refused(needs_libtiny, channel):
    (channel / "linux-64/libtiny-1.2-0.tar.bz2").replace(channel / "linux-64/libtiny-1.0-0.tar.bz2")
    with start_http(partial(SimpleHTTPRequestHandler, directory=channel)) as url:
        assert "cannot fetch libtiny<1.1" in refusal(*BUILD, "--channel", url)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_after_an_interrupted_fetch_two_builds_fetch_once_and_whole(needs_libtiny, channel, ending):
    downloads, asked, go_on = [], threading.Event(), threading.Event()

    class Stalling(SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            if self.path.endswith(".tar.bz2"):
                downloads.append(self.path)
                output.write(source.read(50))
                asked.set()
                go_on.wait(60)
            super().copyfile(source, output)

    with start_http(partial(Stalling, directory=channel)) as url:
        command = [*TIERWHEEL, *BUILD, "--channel", url]
        interrupted = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert asked.wait(60)
        interrupted.send_signal(ending)
        assert "Traceback" not in interrupted.communicate(timeout=20)[1]
        go_on.set()
        builds = [subprocess.Popen([*command, "-o", folder]) for folder in ("one", "two")]
        assert [each.wait() for each in builds] == [0, 0]
    assert len(downloads) == 2
    wheel = build_one("project", "baseline", "--channel", url, "--no-cache")
    assert b"libtiny 1.0" in binaries_of(wheel)["probe.so"]
    assert b"conda-forge/libtiny/COPYING" in wheel.read_bytes()
    assert next(Path("one").iterdir()).read_bytes() == wheel.read_bytes()
