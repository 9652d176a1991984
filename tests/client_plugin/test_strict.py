"""`check --strict`, and what `check` says of wheels that were yanked, deleted or blocked."""

import json
import shlex
import time

import pytest

from tests.client_plugin.environments import Environment, drives_installers
from tests.support.multi import make_multi
from tests.support.programs import tierwheel
from tests.support.servers import create_token, start_index
from tests.support.upstream import StaticIndex
from tests.support.wheels import make_release, make_wheel
from tierwheel import cli

pytestmark = drives_installers


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    with StaticIndex(tmp_path_factory.mktemp("public") / "simple") as upstream:
        yield upstream


@pytest.fixture(scope="module")
def index(tmp_path_factory, upstream):
    options = ["--upstream", upstream.url, "--upstream-ttl", "0"]
    with start_index(tmp_path_factory.mktemp("store"), *options) as index:
        yield index


class Host:
    """An avx2 host with one project, whose name is its own."""

    def __init__(self, name, index, folder, capfd):
        self.name, self.index, self.folder, self._capfd = name, index, folder, capfd
        self.environment = Environment.create(folder / "env", "uv", index.env)

    def install_tier(self):
        self.wheels = make_release(self.folder, self.name, tiers=("baseline", "avx2"))
        self.index.upload(*self.wheels)
        self.environment.put(self.wheels[1])

    def change(self, action, **body):
        release = "" if "block" in action else "releases/1.0/"
        path = f"api/v1/projects/{self.name}/{release}{action}"
        self.index.http.post(path, json={"reason": "bad sums", **body}).raise_for_status()

    def check(self, *flags):
        """The exit code, and each finding's problem."""
        code = self.run("--json", *flags)
        self.findings = json.loads(self.out)["findings"]
        return code, [finding["problem"] for finding in self.findings]

    def run(self, *flags):
        code = cli.main(["check", "--tier=avx2", f"--python={self.environment.python}", *flags])
        self.out, self.err = self._capfd.readouterr()
        return code

    def lock(self, *wheels):
        listed = "".join(f'[[packages.wheels]]\nname = "{wheel.name}"\n' for wheel in wheels)
        package = f'name = "{self.name.upper()}"\nversion = "1.0"\n'
        text = f'lock-version = "1.0"\n[[packages]]\n{package}{listed}'
        (self.folder / "pylock.toml").write_text(text)
        return f"--lock={self.folder / 'pylock.toml'}"


@pytest.fixture
def host(index, tmp_path, capfd, monkeypatch, request):
    for name, value in (index.env | {"TIERWHEEL_INSTALLER": "uv"}).items():
        monkeypatch.setenv(name, value)
    return Host(f"p{request.session.items.index(request.node)}", index, tmp_path, capfd)


@pytest.mark.parametrize(("action", "problem"), [("yank", "yanked"), ("delete", "deleted")])
def test_a_withdrawn_tier_fails_until_another_build_takes_its_place(host, action, problem):
    host.install_tier()
    lock = host.lock(host.wheels[1])
    assert host.check("--strict") == host.check("--strict", lock) == (0, [])
    host.change(action, tier="avx2")
    assert host.check(lock) == host.check() == (1, [problem])
    assert host.check(lock, "--offline") == host.check("--offline") == (0, [])
    assert host.check("--strict", lock) == host.check("--strict") == (1, [problem])
    assert not host.findings[0]["whole_version"]
    assert "bad sums" in host.findings[0]["message"]
    assert host.check("--strict", "--fix") == (0, [])
    assert host.environment.tier_of(host.name) == "baseline"


@pytest.mark.parametrize(
    ("action", "problem"), [("yank", "yanked"), ("delete", "deleted"), ("block", "blocked")]
)
def test_a_bad_version_is_never_fixed_by_another_version(host, action, problem):
    host.install_tier()
    host.index.upload(make_wheel(host.folder, host.name, "2.0", tier="avx2"))
    host.change(action, **{"versions": "==1.0"} if action == "block" else {})
    before = host.environment.stamp(host.name)
    assert host.check(host.lock(host.wheels[0])) == host.check("--fix") == (1, [problem])
    assert host.findings[0]["whole_version"]
    install = ["--tier=avx2", f"{host.name}==1.0"]
    line = host.environment.refusal("install", *install)
    assert ("bad sums" in line, "--allow-withdrawn" in line) == (True, True)
    host.environment.tierwheel("install", *install, "--allow-withdrawn")
    assert host.environment.stamp(host.name) == before


def test_an_install_replaces_a_deleted_wheel_as_a_fix_does(host):
    host.install_tier()
    host.change("delete", tier="avx2")
    host.environment.install("avx2", host.name)
    assert host.environment.tier_of(host.name) == "baseline"


def test_a_locked_wheel_that_is_yanked_does_no_harm_behind_its_rebuild(host):
    host.install_tier()
    host.change("yank", tier="baseline")
    rebuilt = make_wheel(host.folder, host.name, tier="baseline", build="1baseline_r02")
    host.index.upload(rebuilt)
    assert host.check(host.lock(rebuilt, host.wheels[0])) == (0, [])
    assert host.check(host.lock(host.wheels[0], rebuilt)) == (1, ["misordered", "yanked"])


def test_a_lock_from_before_the_multi_wheel_is_told_of_it(host):
    host.install_tier()
    host.index.upload(multi := make_multi(host.wheels))
    lock = host.lock(host.wheels[0])
    assert (host.check(lock), host.check(lock, "--strict")) == ((0, ["better"]), (1, ["better"]))
    assert multi.name in host.findings[0]["message"]
    assert host.check(host.lock(multi, host.wheels[0]), "--strict") == (0, [])


def test_an_install_that_a_block_stops_gives_the_reason(host):
    host.install_tier()
    host.change("block", versions="==1.0")
    failed = host.environment.install("avx2", "--reinstall", host.name, check=False)
    assert (failed.returncode, "bad sums" in failed.stderr) == (1, True)


def test_upstreams_copy_never_takes_the_place_of_a_yanked_release_in_silence(host, upstream):
    upstream.link(upstream.add(host.name))
    host.index.http.put(f"api/v1/projects/{host.name}/overlay", json={"enabled": True})
    host.install_tier()
    host.change("yank")
    assert (host.run(), "upstream" in host.out) == (1, True)
    assert host.check("--fix") == (0, [])
    assert host.environment.tier_of(host.name) == "stock"
    command = host.err.partition("run: ")[2].splitlines()[0]
    tierwheel(*shlex.split(command)[1:], env=host.index.env)
    assert host.check("--strict") == (1, ["blocked"])


@pytest.mark.parametrize("way", ["block", "quarantine", "yank"])
def test_upstreams_packages_are_checked_and_no_other_name_reaches_it(host, upstream, way):
    wheel = upstream.add(host.name)
    upstream.link(wheel)
    host.environment.put(wheel, make_wheel(host.folder, "private"))
    host.index.http.get(f"simple/{host.name}/").raise_for_status()
    if way == "block":
        host.change("block")
    else:
        stated = {"status": "quarantined"} if way == "quarantine" else {"attributes": "data-yanked"}
        upstream.link(wheel, **stated)
    time.sleep(1)  # The index trusts its list of upstream's projects for so long.
    problems = ["yanked" if way == "yank" else "blocked"]
    assert host.check("--strict") == host.check("--strict", host.lock(wheel)) == (1, problems)
    assert host.check() == ((0, []) if way == "yank" else (1, problems))
    assert "/private/" not in upstream.requests


def test_a_slower_a_damaged_and_an_unpublished_wheel_fail(host):
    host.install_tier()
    host.environment.put(host.wheels[0])
    assert host.check("--strict") == (1, ["better"])
    rebuilt = make_wheel(host.folder, host.name, tier="avx2", build="3avx2_r02")
    host.environment.put(rebuilt)
    assert host.check() == (0, [])
    assert host.check("--strict") == host.check("--strict", host.lock(rebuilt)) == (1, ["unlisted"])
    (host.environment.site / f"{host.name}-1.0.dist-info" / "tierwheel.json").write_text("{")
    assert host.check("--strict") == (1, ["damaged"])


def test_an_index_that_refuses_the_token_or_is_down_confirms_nothing(host, dead_url):
    host.install_tier()
    revoked = create_token(host.index.store, "revoked", "read")
    tierwheel("token", "revoke", "revoked", "--store", host.index.store)
    for flag in ("--fix", host.lock(host.wheels[1])):
        assert host.check(flag, f"--token={revoked}") == (1, [])
        assert "TIERWHEEL_TOKEN" in host.err
        assert host.check(flag, f"--index={dead_url}") == (1, [])
        assert host.check(flag, f"--index={dead_url}", "--offline") == (0, [])


def test_strict_without_an_index_is_bad_usage(host, monkeypatch):
    monkeypatch.delenv("TIERWHEEL_INDEX")
    assert host.run("--strict") == 2
    assert "--index" in host.err
