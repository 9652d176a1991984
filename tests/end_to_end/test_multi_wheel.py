"""One lock and one read-only environment, with no Tierwheel in it, for every CPU."""

import sys

import pytest

from tests.builder.multi.packages import MARCH, evaluate, make_tiers
from tests.support.cpus import host_tier
from tests.support.programs import make_environment, needs_x86_64, program, run, tierwheel
from tests.support.servers import start_index
from tests.support.wheels import sha256_of

pytestmark = [pytest.mark.slow, needs_x86_64]

LOADED = (
    "import demo._core; "
    "[demo._core.tier(), *{l.split('/')[-2] for l in open('/proc/self/maps') if '.tiers/' in l}]"
)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    make_tiers(dist, tiers=MARCH)
    multi = tierwheel("combine", dist).stdout.strip()
    store = tmp_path_factory.mktemp("store")
    with start_index(store, "--anonymous-read", "--require-audit") as index:
        tierwheel("publish", dist, env=index.env)
        yield f"{index.url}simple/", sha256_of(multi)


def with_uv_sync(folder, url, _):
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={python}.*"\n'
        f'dependencies = ["demo"]\n[[tool.uv.index]]\nurl = "{url}"\ndefault = true\n'
    )
    run(program("uv"), "lock", cwd=folder)
    run(program("uv"), "sync", "--locked", "--link-mode=copy", cwd=folder)


def with_pip_and_one_hash(folder, url, sha256):
    (folder / "requirements.txt").write_text(f"demo==1.0 --hash=sha256:{sha256}")
    pip = [sys.executable, "-m", "pip", "--python", folder / ".venv/bin/python"]
    run(*pip, "install", "-i", url, "--require-hashes", "-r", folder / "requirements.txt")


@pytest.mark.parametrize("fill", [with_uv_sync, with_pip_and_one_hash])
def test_each_cpu_loads_the_file_of_its_own_tier(published, tmp_path, fill):
    python = make_environment(tmp_path / ".venv")
    fill(tmp_path, *published)
    installed = [path.name for path in tmp_path.glob(".venv/lib/*/site-packages/*.dist-info")]
    assert installed == ["demo-1.0.dist-info"]
    run("chmod", "-R", "a-w", tmp_path / ".venv")
    # Modes do not stop root, so the files are compared too.
    before = {path: path.lstat().st_mtime_ns for path in tmp_path.glob(".venv/**/*")}
    for cpu in ("baseline", "sse4", "avx2", None):
        tier = cpu or host_tier()
        folder = "demo.tiers" if tier == "baseline" else MARCH[tier]
        assert evaluate(tmp_path, LOADED, cpu, python) == [tier, folder]
    assert {path: path.lstat().st_mtime_ns for path in tmp_path.glob(".venv/**/*")} == before
