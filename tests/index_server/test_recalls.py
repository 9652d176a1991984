from datetime import timedelta

import pytest

from index_server.maintenance.collecting import collect
from index_server.maintenance.copying import Copier
from index_server.maintenance.verifying import verify
from index_server.storage.opening import open_store
from tests.client_plugin.environments import Environment, needs_linux_x86_64
from tests.index_server.conftest import bearer, new_token
from tests.index_server.web.conftest import text, visit
from tests.support.multi import make_multi
from tests.support.programs import program, run, tierwheel
from tests.support.wheels import make_release, make_wheel, sha256_of
from tierwheel.index.published import PublishedProject


@pytest.fixture
def wheels(client, tmp_path):
    parts = make_release(tmp_path)
    published = client.published(*parts, make_multi(parts))
    return dict(zip(("baseline", "avx2", "avx512", "multi"), published, strict=True))


def recall(client, *wheels, reason="wrong sums"):
    return client.withdraw("recall", files=[wheel.name for wheel in wheels], reason=reason)


def link(wheel):
    return f"/files/demo/{sha256_of(wheel)}/{wheel.name}"


def refused(client, wheels):
    """The builds that cannot be downloaded. No page may list them."""
    found = [name for name, wheel in wheels.items() if client.get(link(wheel)).status_code == 403]
    assert {wheels[name].name for name in wheels if name not in found} == set(client.filenames())
    return found


def test_it_takes_a_wheel_and_its_multi_wheel_off_every_page_and_url(client, wheels):
    assert refused(client, wheels) == []
    answer = PublishedProject.from_json(recall(client, wheels["avx2"]).json())
    assert [(f.filename, f.yanked, f.recalled, f.yank_reason) for f in answer.files] == [
        (wheels[name].name, True, True, "wrong sums") for name in ("avx2", "multi")
    ]
    assert refused(client, wheels) == ["avx2", "multi"]
    for name in ("avx2", "multi"):
        for url in (link(wheels[name]), link(wheels[name]) + ".metadata"):
            response = client.get(url, headers={"if-none-match": "*"})
            assert (response.status_code, "wrong sums" in response.text) == (403, True)
            assert client.head(url).status_code == 403
    assert "Recalled" in text(visit(client), "#files")
    client.withdraw("unyank", files=[wheels["avx2"].name])
    assert refused(client, wheels) == []
    assert not any(file["yanked"] for file in client.files())


def test_neither_a_yank_nor_the_same_upload_lifts_it(client, wheels):
    recall(client, wheels["avx2"])
    client.withdraw("yank", tier="avx2", reason="slow")
    client.published(*wheels.values())
    assert refused(client, wheels) == ["avx2", "multi"]


def test_a_multi_wheel_keeps_its_own_state_when_a_tier_returns(client, wheels):
    client.withdraw("yank", file=wheels["multi"].name, reason="too large")
    recall(client, wheels["avx2"])
    assert refused(client, wheels) == ["avx2", "multi"]
    client.withdraw("unyank", tier="avx2")
    assert [file["yanked"] for file in client.files()] == [False, False, "too large", False]
    client.withdraw("yank", tier="avx2")
    recall(client, wheels["multi"])
    client.withdraw("unyank", tier="avx2")
    assert refused(client, wheels) == ["multi"]


def test_a_rebuild_of_a_recalled_release_is_offered(client, wheels, tmp_path):
    recall(client, *wheels.values())
    (rebuild,) = client.published(make_wheel(tmp_path, tier="avx2", build="3avx2_r02"))
    assert [(file["filename"], file["yanked"]) for file in client.files()] == [
        (rebuild.name, False)
    ]


def test_a_mistaken_request_recalls_nothing(client, store, wheels, tmp_path):
    avx2, uploader = wheels["avx2"], bearer(new_token(store, "ci", "upload"))
    body = {"files": [avx2.name], "reason": "bad"}
    answers = [
        recall(client, avx2, reason=" "),
        recall(client),
        recall(client, avx2, tmp_path / "demo-1.0.tar.gz"),
        client.post("/api/v1/projects/demo/releases/1.0/recall", json=body, headers=uploader),
    ]
    assert [answer.status_code for answer in answers] == [400, 400, 404, 403]
    assert refused(client, wheels) == []


def test_it_outlasts_gc_and_a_copy_and_so_do_the_bytes(client, serve, store, wheels, tmp_path):
    backup = open_store(str(tmp_path / "backup"), create=True)
    Copier(store, backup).copy()
    recall(client, wheels["avx2"])
    assert collect(store, timedelta()).problems == []
    Copier(store, backup).copy()
    assert refused(serve(backup), wheels) == ["avx2", "multi"]
    assert verify(store).problems == []
    client.withdraw("unyank")
    assert client.get(link(wheels["avx2"])).content == wheels["avx2"].read_bytes()
    Copier(backup, store).copy()
    assert refused(serve(store), wheels) == []


@pytest.mark.slow
@needs_linux_x86_64
def test_pip_and_uv_fail_on_its_url_and_show_the_reason(index, tmp_path):
    wheel = make_wheel(tmp_path, "recalled", tier="baseline")
    index.upload(wheel)
    python = Environment.create(tmp_path / "env", "pip", {}).python
    (tmp_path / "pyproject.toml").write_text(
        "[project]\nname = 'app'\nversion = '1'\ndependencies = ['recalled']\n"
    )
    uv = ["--no-cache", "--python", python, "--default-index", index.view()]
    run(program("uv"), "lock", *uv, cwd=tmp_path)
    body = {"files": [wheel.name], "reason": "wrong sums & 100% #1"}
    index.http.post("api/v1/projects/recalled/releases/1.0/recall", json=body).raise_for_status()

    url = index.view().replace("simple/", f"files/recalled/{sha256_of(wheel)}/{wheel.name}")
    for command in (
        [program("uv"), "sync", "--locked", *uv],
        [python, "-m", "pip", "install", url],
    ):
        done = run(*command, cwd=tmp_path, check=False)
        assert (done.returncode > 0, "403" in done.stderr) == (True, True)
        assert "recalled_(wrong_sums_100_1)" in done.stderr
    assert "recalled: wrong sums" in tierwheel("list", "recalled", env=index.env).stdout


@pytest.mark.slow
def test_the_commands_print_each_files_state_and_what_its_hosts_get(index, tmp_path):
    def call(action, tier):
        done = tierwheel(action, "told==1.0", "--tier", tier, env=index.env)
        return done.stdout.split()[::2], done.stderr.partition(" get ")[2].rstrip(".\n")

    parts = make_release(tmp_path, "told", tiers=("baseline", "avx2"))
    index.upload(*parts, make_multi(parts))
    assert call("yank", "baseline") == (["yanked", "yanked"], "the yanked multi build")
    assert call("yank", "avx2")[1] == "the yanked multi build or the yanked avx2 build"
    assert call("unyank", "baseline") == (["unyanked", "yanked"], "")
    assert call("delete", "avx2") == (["deleted", "deleted"], "baseline")
