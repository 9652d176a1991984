"""The last release, taken from git, against today's code: clients, servers and stores."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest

from tests.builder.multi.packages import evaluate, make_tiers
from tests.support.cpus import emulator
from tests.support.issuer import rule_for
from tests.support.multi import make_multi
from tests.support.programs import ROOT, make_environment, needs_x86_64, program, run
from tests.support.results import make_results, save_results
from tests.support.upstream import StaticIndex
from tests.support.wheels import make_release, make_wheel, sha256_of

LAST_RELEASE = "b03e9a5"
PACKAGES = ("tierwheel", "client_plugin", "builder", "index_server")

pytestmark = [pytest.mark.slow, needs_x86_64]


@dataclass
class Tierwheel:
    """`python -m` takes the code from the current folder, ahead of what is installed."""

    source: Path

    def __call__(self, *args, **options):
        return run(sys.executable, "-m", "tierwheel", *args, cwd=self.source, **options)

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def token(self, store, name):
        return self("token", "create", name, "--scope", "admin", "--store", store).stdout.strip()

    @contextmanager
    def serving(self, store, token, *options):
        """Yields the settings of a client."""
        command = [sys.executable, "-m", "tierwheel", "serve", "--store", store, "--port", "0"]
        with subprocess.Popen(
            [*command, *options], cwd=self.source, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = server.stdout.readline().strip()
                assert url
                yield {"TIERWHEEL_INDEX": url, "TIERWHEEL_TOKEN": token}
            finally:
                server.terminate()


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    source = tmp_path_factory.mktemp("last-release")
    archive = source / "source.tar"
    # A shallow clone lacks the commit: git fetch --unshallow
    run(program("git"), "archive", "--output", archive, LAST_RELEASE, *PACKAGES, cwd=ROOT)
    run(program("tar"), "-xf", archive, cwd=source)
    release = Tierwheel(source)
    assert "migrate" not in release("store", "--help").stdout, "today's code ran in its place"
    return release


@pytest.fixture(params=["old, new", "new, old"])
def pair(request, old):
    return (old, Tierwheel(ROOT))[:: 1 if request.param == "old, new" else -1]


def publish_release(client, folder, env):
    wheels = make_release(folder, tiers=("baseline", "sse4", "avx2"))
    save_results(folder, make_results(wheels, {"baseline": 4, "sse4": 2, "avx2": 1}))
    client("publish", folder, env=env)


def install(client, folder, name, env):
    """Returns the tier that an sse4 host gets."""
    python = make_environment(folder)
    client("install", "--tier", "sse4", "--python", python, name, env=env)
    return run(python, "-c", f"import {name}; print({name}.TIER)").stdout.strip()


def test_each_client_works_with_the_other_s_server(pair, tmp_path):
    client, server = pair
    store = tmp_path / "store"
    with server.serving(store, server.token(store, "admin")) as env:
        publish_release(client, tmp_path / "dist", env)
        assert install(client, tmp_path / "env", "demo", env) == "sse4"
        client("yank", "demo", "1.0", "--tier", "sse4", "--reason", "slow", env=env)
        assert install(client, tmp_path / "later", "demo", env) == "baseline"
        listed = client.json("list", "demo", env=env)
        assert listed == server.json("list", "demo", env=env)
        assert len(listed["results"]) == 1


def test_each_server_takes_over_the_other_s_store_and_hands_it_back(pair, tmp_path):
    first, second = pair
    store, public = tmp_path / "store", tmp_path / "public"
    second("store", "import", make_wheel(tmp_path / "library", "library").parent, "--store", public)
    token = first.token(store, "admin")
    first.token(store, "spare")
    with second.serving(public, "", "--anonymous-read") as upstream:
        mirroring = ("--upstream", f"{upstream['TIERWHEEL_INDEX']}simple/")
        with first.serving(store, token, *mirroring) as env:
            publish_release(first, tmp_path / "dist", env)
            first("delete", "demo", "1.0", "--tier", "avx2", env=env)
            assert install(first, tmp_path / "env", "library", env) == "stock"
            listed = first.json("list", "demo", env=env)

    with second.serving(store, token, *mirroring) as env:
        assert second.json("list", "demo", env=env) == listed
        # Upstream has stopped, so this comes from what the first server cached.
        assert install(second, tmp_path / "cached", "library", env) == "stock"
        second("yank", "demo", "1.0", "--reason", "slow", env=env)
    second("token", "revoke", "spare", "--store", store)
    assert len(second.json("store", "gc", "--grace", "0", "--store", store)["removed"]) == 2
    second("store", "copy", tmp_path / "copy", "--store", store)

    for place in (store, tmp_path / "copy"):
        assert first.json("store", "verify", "--store", place)["blobs"] == 6
    states = [each["state"] for each in first.json("token", "list", "--store", store)]
    assert states == ["active", "revoked"]


def test_the_old_client_never_ends_above_its_host_on_an_index_with_multi_wheels(old, tmp_path):
    new, store = Tierwheel(ROOT), tmp_path / "store"
    python = make_environment(tmp_path / "env")
    new("combine", make_tiers(tmp_path / "dist")[0].parent)

    def loaded(cpu):
        return evaluate(tmp_path, "import demo._core; demo._core.tier()", cpu, python)

    with new.serving(store, new.token(store, "admin")) as env:
        new("publish", tmp_path / "dist", env=env)
        env |= {"TIERWHEEL_INSTALLER": "uv"}
        old("install", "--tier", "baseline", "--python", python, "demo", env=env)
        assert (loaded("baseline"), loaded("avx2")) == ("baseline", "avx2")
        check = [sys.executable, "-m", "tierwheel", "check", "--python", python, "--json"]
        on_qemu64 = run(*emulator("baseline"), *check, cwd=old.source, env=env)
        assert json.loads(on_qemu64.stdout)["findings"] == []
        for tier, code in (("avx2", "avx2"), ("sse4", "baseline")):
            old("check", "--fix", "--tier", tier, "--python", python, env=env)
            assert loaded(tier) == code


def test_the_old_server_shares_a_store_with_multi_wheels_and_its_yank_reaches_them(old, tmp_path):
    new, store = Tierwheel(ROOT), tmp_path / "store"
    parts = make_release(tmp_path / "dist", tiers=("baseline", "avx2"))
    multi, results = make_multi(parts), make_results(parts, {"baseline": 2, "avx2": 1})
    last = results["builds"][1] | {"name": "multi", "filename": multi.name}
    last["comparisons"] = [last["comparisons"][0] | {"against": t} for t in ("baseline", "avx2")]
    results["builds"].append(last | {"sha256": sha256_of(multi)})
    save_results(multi.parent, results)
    token = new.token(store, "admin")
    with new.serving(store, token) as env:
        new("publish", multi.parent, env=env)
    with old.serving(store, token, "--anonymous-read") as env:
        assert install(old, tmp_path / "env", "demo", env) == "multi"
        assert (
            "multi" in httpx2.get(f"{env['TIERWHEEL_INDEX']}project/demo/").raise_for_status().text
        )
        assert len(old.json("list", "demo", env=env)["results"][0]["builds"]) == 3
        old("yank", "demo", "1.0", "--tier", "avx2", env=env)
    with new.serving(store, token) as env:
        assert install(new, tmp_path / "later", "demo", env) == "baseline"
        new("yank", "demo", "1.0", "--tier", "avx2", env=env)
    with old.serving(store, token) as env:
        assert install(old, tmp_path / "last", "demo", env) == "baseline"


def test_the_old_server_refuses_a_minted_token_and_hands_out_the_client(old, issuer, tmp_path):
    new, store = Tierwheel(ROOT), tmp_path / "store"
    token = new.token(store, "admin")
    new("store", "add-client", "--store", store)
    with new.serving(store, token) as env:
        url, rule = env["TIERWHEEL_INDEX"], rule_for(issuer.url)
        audience = httpx2.post(f"{url}api/v1/trust", json=rule, auth=("", token)).json()["audience"]
        minted = httpx2.post(f"{url}_/oidc/mint-token", json={"token": issuer.token(audience)})
    with old.serving(store, token) as env:
        page = f"{env['TIERWHEEL_INDEX']}simple/tierwheel/"
        assert httpx2.get(page, auth=("", minted.json()["token"])).status_code == 401
        assert "py30-none-any.whl" in httpx2.get(page, auth=("", token)).text
        command = ["trust", "list", "--index", env["TIERWHEEL_INDEX"]]
        assert "Upgrade it" in new(*command, env=env, check=False).stderr


def test_the_old_server_never_serves_what_is_blocked_or_quarantined(old, tmp_path):
    new, store = Tierwheel(ROOT), tmp_path / "store"
    token = new.token(store, "admin")

    def ask(env, path, method="GET", **request):
        return httpx2.request(method, env["TIERWHEEL_INDEX"] + path, auth=("", token), **request)

    def statuses(env, name):
        file = f"files/{name}/{sha256_of(wheels[name])}/{wheels[name].name}"
        return [ask(env, path).status_code for path in (f"simple/{name}/", file)]

    with StaticIndex(tmp_path / "public") as upstream:
        wheels = {name: upstream.add(name) for name in ("hosted", "cached", "malware", "spared")}
        for wheel in wheels.values():
            upstream.link(wheel, attributes='data-provenance="https://example.com/p"')
        options = ("--upstream", upstream.url, "--upstream-ttl", "0")
        with old.serving(store, token, *options) as was, new.serving(store, token, *options) as now:
            ask(
                was,
                "api/v1/publish",
                "POST",
                files={"content": (wheels["hosted"].name, wheels["hosted"].read_bytes())},
            )
            assert all(statuses(env, name) == [200, 200] for env in (was, now) for name in wheels)
            for name in ("hosted", "cached"):
                body = {"versions": "==1.0", "reason": "malicious"}
                ask(now, f"api/v1/projects/{name}/block", "POST", json=body)
            upstream.link(wheels["malware"], status="quarantined")
            time.sleep(0.5)
            ask(now, "simple/malware/")
            time.sleep(2)
            for name in ("hosted", "cached", "malware"):
                assert (statuses(was, name), statuses(now, name)) == ([500, 500], [200, 403])
            assert statuses(was, "spared") == [200, 200]
            # Nor can it write the block away.
            assert ask(was, "api/v1/projects/hosted/releases/1.0/yank", "POST").status_code == 500
    old("store", "gc", "--grace", "0", "--store", store, check=False)
    assert new.json("store", "verify", "--store", store)["blobs"] == 5
