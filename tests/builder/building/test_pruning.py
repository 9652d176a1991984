"""`tierwheel cache prune`"""

import json
import os
import subprocess
import time

import pytest

from tests.builder.building.harness import COMPILE, build, pack_sdist, write
from tests.support.programs import TIERWHEEL, needs_x86_64, refusal, tierwheel

DAY = 24 * 3600


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def add(cache, name, days, size=100_000):
    """A folder if the name ends with a slash."""
    entry = cache / name
    file = entry / "content" if name.endswith("/") else entry
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(bytes(size))
    os.utime(entry, (time.time() - days * DAY,) * 2)
    return name.rstrip("/")


def prune(*options):
    return json.loads(tierwheel("cache", "prune", *options, "--json").stdout)


def test_every_kind_of_entry_goes_by_age_and_files_of_others_stay(cache):
    folders = ("toolchains", "channels", "sources", "wheels")
    names = [f"{kind}/{'a' * 32}/" for kind in folders] + [
        f"audits/{'b' * 64}",
        "kept/probe-0123abcd/",
    ]
    names += [f"results/{'c' * 32}", "logs/probe-3.11-avx2-0123abcd.log"]
    names += ["toolchains/.tierwheel-1a2b3c4d/", ".tierwheel-1a2b3c4d/"]
    old = [add(cache, name, days=40) for name in names]
    others = ("notes.txt", "logs/server.log", "sources/mine/", "kept/mine/", "tmp1a2b3c4d/")
    staying = [add(cache, name, 40) for name in (*others, "results/tmp1a2b3c4d")]
    staying.append(add(cache, f"toolchains/{'d' * 32}/", days=20))

    assert sorted(prune("--unused", "30d", "--dry-run")["removed"]) == sorted(old)
    assert all((cache / name).exists() for name in old)
    assert sorted(prune("--unused", "30d")["removed"]) == sorted(old)
    assert [name for name in old + staying if (cache / name).exists()] == staying
    assert not any((cache / "trash").iterdir())


def test_what_was_used_longest_ago_goes_until_the_rest_fits(cache):
    names = [add(cache, f"results/{str(days) * 32}", days) for days in (2, 4, 1, 3)]
    pruned = prune("--max-size", "250kB")
    assert list(pruned["removed"]) == [names[1], names[3]]
    assert pruned["bytes_left"] == 200_000


def test_a_missing_cache_is_empty_and_a_bound_must_be_given(cache):
    assert "removed: 0 " in tierwheel("cache", "prune", "--max-size", "0").stdout
    assert not cache.exists()
    assert "--unused 30d" in refusal("cache", "prune", exit_code=2)
    assert "--max-size is a size" in refusal("cache", "prune", "--max-size", "lots", exit_code=2)


@pytest.mark.slow
@needs_x86_64
def test_a_running_build_keeps_what_it_uses_and_a_dead_one_nothing(project, cache, tmp_path):
    script = f"touch {tmp_path}/compiling; until [ -e {tmp_path}/go ]; do sleep 0.05; done\n"
    sdist = pack_sdist(write(project, script=f"{script}$CC {COMPILE}"), tmp_path)
    (tmp_path / "go").touch()
    build(sdist, "--tier", "baseline")
    for entry in cache.glob("*/*"):
        os.utime(entry, (time.time() - DAY,) * 2)
    for name in ("go", "compiling"):
        (tmp_path / name).unlink()
    unrelated = add(cache, f"toolchains/{'e' * 32}/", days=1)

    with subprocess.Popen([*TIERWHEEL, "build", sdist, "--tier", "baseline,avx2"]) as running:
        while not (tmp_path / "compiling").exists() and running.poll() is None:
            time.sleep(0.05)
        pruned = prune("--max-size", "0")
        (tmp_path / "go").touch()
    assert running.returncode == 0
    assert unrelated in pruned["removed"]
    assert {"sources", "wheels"} <= {name.split("/")[0] for name in pruned["spared"]}
    assert prune("--max-size", "0")["bytes_left"] == 0


@pytest.mark.slow
@needs_x86_64
def test_a_build_keeps_everything_in_the_cache_that_its_flag_names(project, cache, tmp_path):
    build(project, "--tier", "baseline", "--cache-dir", tmp_path / "named")
    assert any((tmp_path / "named" / "audits").iterdir())
    assert not cache.exists()
