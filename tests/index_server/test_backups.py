"""After any history, a store that is restored from its repeated copy serves what it served."""

import gzip
import random
import shutil
from datetime import timedelta

import pytest

from index_server.catalog.hosted import hosted_repository
from index_server.maintenance.collecting import collect
from index_server.maintenance.copying import Copier
from index_server.maintenance.verifying import verify
from index_server.storage.opening import open_store
from tests.index_server.conftest import JSON, bearer, new_token
from tests.support.issuer import rule_for
from tests.support.multi import make_multi
from tests.support.results import make_results
from tests.support.wheels import make_release, make_wheel, sha256_of

pytestmark = pytest.mark.usefixtures("every_request_is_answered_anew")

NOW = timedelta(0)
PROJECTS, VERSIONS = ("demo", "library"), ("1.0", "2.0")


class History:
    """Each `do_` method is one thing that can happen. The index may refuse it, as in life."""

    def __init__(self, seed, client, store, backup, upstream, folder):
        self.choose = random.Random(seed).choice
        self.client, self.store, self.backup, self.upstream = client, store, backup, upstream
        self.tokens, self.wheels = [], {}
        for version in VERSIONS:
            tiers = make_release(folder, version=version, tiers=("baseline", "avx2"))
            self.wheels["demo", version] = [*tiers, make_multi(tiers)]
            self.wheels["library", version] = [make_wheel(folder, "library", version, "avx2")]
        self.public = [upstream.add("library", v, tag="py3-none-any") for v in VERSIONS]
        self.public.append(upstream.add("library", "3.0", tier="avx512", build=""))
        self.public.append(self.public[0].with_name("library-0.1.tgz"))
        self.public[-1].write_bytes(gzip.compress(b""))
        self.links = {
            f"/files/{path.name.split('-')[0]}/{sha256_of(path)}/{path.name}"
            for paths in [*self.wheels.values(), self.public]
            for path in paths
        }

    def run(self, steps):
        deeds = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        often = [self.do_publish, self.do_withdraw, self.do_download, self.do_change_upstream]
        for _ in range(steps):
            self.choose([*deeds, *often, *often, self.do_copy])()

    def release(self):
        return self.choose(PROJECTS), self.choose(VERSIONS)

    def do_publish(self):
        project, version = self.release()
        wheels = self.wheels[project, version][: self.choose([1, 2, 3])]
        self.client.publish(*wheels, overlay=str(project == "library").lower())

    def do_withdraw(self):
        project, version = self.release()
        action = self.choose(["yank", "yank", "recall", "unyank", "unyank", "delete"])
        which = self.choose([{}, {"tier": "avx2"}, {"tier": "baseline"}])
        self.client.withdraw(action, version, project, reason=self.choose("ab"), **which)

    def do_block(self):
        project, version = self.release()
        self.client.block(self.choose([f"=={version}", ">1.5"]), project, self.choose("ab"))

    def do_unblock(self):
        self.client.unblock("", self.choose(PROJECTS))

    def do_allow(self):
        self.client.withdraw("allow", self.choose(VERSIONS), "library")

    def do_set_overlay(self):
        enabled = self.choose([True, True, False])
        self.client.put("/api/v1/projects/library/overlay", json={"enabled": enabled})

    def do_measure(self):
        version = self.choose(VERSIONS)
        seconds = {"baseline": self.choose([2, 3]), "avx2": 1}
        results = make_results(self.wheels["demo", version][:2], seconds)
        self.client.post(f"/api/v1/projects/demo/releases/{version}/results", json=results)

    def do_tokens(self):
        name = self.choose("ab")
        made = self.client.post("/api/v1/tokens", json={"name": name, "scope": "read"})
        if made.is_success:
            self.tokens.append(made.json()["token"])
        else:
            self.client.delete(f"/api/v1/tokens/{name}").raise_for_status()

    def do_trust(self):
        rule = rule_for("https://issuer.invalid", name=self.choose("ab"))
        if self.client.post("/api/v1/trust", json=rule).is_error:
            self.client.delete(f"/api/v1/trust/{rule['name']}").raise_for_status()

    def do_change_upstream(self):
        status = self.choose(["active", "active", "active", "archived", "quarantined"])
        page = '<meta name="pypi:repository-version" content="1.4">'
        page += f'<meta name="pypi:project-status" content="{status}">'
        for file in self.public:
            said = self.choose(["", "", 'data-yanked="bad"', 'data-provenance="/p"', None])
            if said is not None:
                page += f'<a href="{file.name}#sha256={sha256_of(file)}" {said}>x</a>'
        (self.public[0].parent / "index.html").write_text(page)
        self.client.get("/simple/library/")

    def do_download(self):
        self.client.get(self.choose(sorted(link for link in self.links if "library" in link)))

    def do_collect(self):
        unused = self.choose([None, NOW])
        assert collect(self.store, NOW, upstream_unused=unused).problems == []

    def do_collect_the_backup(self):
        assert collect(self.backup, NOW).problems == []

    def do_copy(self):
        assert Copier(self.store, self.backup).copy().problems == []

    def do_restore_over_the_store(self):
        hosted = hosted_repository(self.store)
        before = list(map(hosted.read, PROJECTS)), self.documents_by(self.client)
        assert Copier(self.backup, self.store).copy().problems == []
        assert (list(map(hosted.read, PROJECTS)), self.documents_by(self.client)) == before

    def documents_by(self, client):
        paths = ["tokens", "trust", *(f"projects/{name}" for name in PROJECTS)]
        return {path: client.get(f"/api/v1/{path}").text for path in paths}

    def pages_by(self, client):
        paths = [f"/{view}/simple/{name}/" for view in ("avx2", "all") for name in PROJECTS]
        paths += ["/simple/", "/api/v1/projects?upstream=true"]
        pages = {path: client.get(path, headers=JSON).text for path in paths}
        logins = [client.get("/simple/", headers=bearer(each)).status_code for each in self.tokens]
        return pages | self.documents_by(client) | {"logins": logins}

    def files_by(self, client):
        responses = {link: client.get(link) for link in self.links}
        return {link: r.content if r.is_success else r.status_code for link, r in responses.items()}


@pytest.fixture
def backup(tmp_path):
    return open_store(str(tmp_path / "backup"), create=True)


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 7))]
)
def test_after_any_history(serve, store, backup, upstream, tmp_path, seed, monkeypatch):
    monkeypatch.setattr("index_server.freshness._RECHECK_SECONDS", 0)
    monkeypatch.setattr("index_server.storage.folder._flush", lambda _: None)
    admin = new_token(store, "admin")
    client = serve(store, admin, upstream=upstream.url, upstream_ttl=0)
    history = History(seed, client, store, backup, upstream, tmp_path / "wheels")
    history.run(steps=80)
    history.do_copy()
    restored = open_store(str(tmp_path / "restored"), create=True)
    assert Copier(backup, restored).copy().problems == verify(restored).problems == []

    upstream.status = 500
    live, again = (serve(each, admin, upstream=upstream.url) for each in (store, restored))
    assert history.pages_by(again) == history.pages_by(live)
    served, served_again = history.files_by(live), history.files_by(again)
    for link, answer in served.items():
        # The backup may still have a file that gc has evicted from the store.
        assert served_again[link] == answer or (answer == 502 and len(served_again[link]) > 0)
    assert verify(store).blobs > 0


def test_a_yank_and_a_deletion_between_two_copies_both_arrive(
    client, serve, store, backup, tmp_path
):
    first, second = make_release(tmp_path, tiers=("baseline", "avx2"))
    client.published(first)
    Copier(store, backup).copy()
    client.published(second)
    client.withdraw("yank", reason="slow")
    client.withdraw("delete", tier="baseline")
    Copier(store, backup).copy()
    details = "/api/v1/projects/demo"
    assert serve(backup).get(details).json() == client.get(details).json()


def test_a_copy_brings_a_file_that_was_evicted_and_fetched_again(serve, store, backup, upstream):
    wheel = upstream.add()
    client = serve(store, upstream=upstream.url)
    link = client.link(wheel.name)
    client.get(link)
    assert collect(store, NOW, upstream_unused=NOW).removed
    Copier(store, backup).copy()
    serve(store, upstream=upstream.url).get(link)
    assert Copier(store, backup).copy().files == 1
    upstream.status = 500
    assert serve(backup, upstream=upstream.url).get(link).content == wheel.read_bytes()


def test_an_old_backup_brings_back_neither_upstreams_old_page_nor_its_end_of_a_quarantine(
    serve, store, backup, upstream
):
    client, wheel = serve(store, upstream=upstream.url, upstream_ttl=0), upstream.add()
    client.files()
    Copier(store, backup).copy()
    upstream.link(wheel, status="quarantined")
    client.files()
    Copier(backup, store).copy()
    upstream.status = 500
    assert serve(store, upstream=upstream.url).files() == []


def test_other_bytes_from_upstream_are_reported_and_left(serve, store, backup, upstream):
    for number, each in enumerate((store, backup)):
        wheel = upstream.add(files={"demo/number": str(number)})
        client = serve(each, upstream=upstream.url)
        client.get(client.link(wheel.name))
    (problem,) = Copier(store, backup).copy().problems
    assert wheel.name in problem
    assert serve(backup, upstream=upstream.url).files()[0]["hashes"]["sha256"] == sha256_of(wheel)


def test_a_copy_brings_back_what_the_backup_has_lost(client, store, backup, tmp_path):
    client.published(make_wheel(tmp_path, "lost"), overlay="false")
    client.published(make_wheel(tmp_path, "cut"), overlay="false")
    Copier(store, backup).copy()
    shutil.rmtree(backup.root / "files" / "lost")
    for path in backup.root.glob("files/cut/*"):
        path.write_bytes(b"cut")
    assert Copier(store, backup).copy().files == 4
    assert verify(backup).problems == []
