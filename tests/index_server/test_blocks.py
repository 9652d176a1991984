import json
import shlex

import pytest

from index_server.maintenance.copying import Copier
from index_server.storage.opening import open_store
from tests.index_server.conftest import JSON
from tests.support.programs import refusal, tierwheel
from tests.support.servers import start_index
from tests.support.wheels import make_release, make_wheel
from tierwheel import cli


@pytest.fixture
def wheels(client, tmp_path):
    versions = ("1.0", "1.0+cpu", "1.1rc1", "2.0")
    return {v: client.published(make_wheel(tmp_path, version=v))[0] for v in versions}


def versions_in(client, view="all"):
    return client.get(f"/{view}/simple/demo/", headers=JSON).json()["versions"]


@pytest.mark.parametrize(
    ("versions", "left"),
    [
        ("", []),
        ("==1.0.0", ["1.1rc1", "2.0"]),
        ("==1.0+cpu", ["1.0", "1.1rc1", "2.0"]),
        (" >=1, <2", ["2.0"]),
        ("==3", ["1.0", "1.0+cpu", "1.1rc1", "2.0"]),
    ],
)
def test_a_block_takes_its_versions_off_every_view_and_url(client, wheels, versions, left):
    links = {version: client.link(wheel.name) for version, wheel in wheels.items()}
    assert client.block(versions, "Demo", reason="steals <b>keys</b>").status_code == 200
    assert [versions_in(client, view) for view in ("all", "baseline", "avx512")] == [left] * 3
    for version, link in links.items():
        for url in (link, f"{link}.metadata"):
            response = client.get(url)
            assert response.status_code == client.head(url).status_code
            assert response.status_code == (200 if version in left else 403)
            assert version in left or "steals <b>keys</b>" in response.text
    client.unblock(versions)
    assert [client.get(links[v]).content for v in wheels] == [
        wheel.read_bytes() for wheel in wheels.values()
    ]


def test_unblock_lifts_the_block_that_it_names_or_all_of_them(client, wheels):
    client.block("==1.0")
    client.block("<2")
    refused = client.unblock("==2.0")
    assert (refused.status_code, "'demo==1.0', 'demo<2'" in refused.text) == (404, True)
    for _ in range(2):
        assert [block["versions"] for block in client.unblock("==1").json()["blocks"]] == ["<2"]
    assert versions_in(client) == ["2.0"]
    assert "blocks" not in client.unblock("").json()
    assert len(versions_in(client)) == len(wheels)


def test_the_history_records_each_change_once(client):
    for reason in ("first", "first", "second\x1b[2J\nline"):
        client.block("==1.0", reason=reason)
    history = client.unblock("==1.0").json()["history"]
    assert [(c["action"], c["versions"], c["reason"], c["by"]) for c in history] == [
        ("block", "==1.0", "first", "admin"),
        ("block", "==1.0", "second [2J line", "admin"),
        ("unblock", "==1.0", "", "admin"),
    ]


@pytest.mark.parametrize(
    "body",
    [
        {"versions": "1.0", "reason": "bad"},
        {"versions": "===banana", "reason": "bad"},
        {"versions": "==1.0; os_name=='nt'", "reason": "bad"},
        {"versions": "!=1," * 1000, "reason": "bad"},
        {"versions": ",", "reason": "bad"},
        {"version": "==1.0", "reason": "bad"},
        {"reason": " \n"},
        {"reason": "x" * 1001},
    ],
)
def test_a_bad_request_changes_nothing(client, store, body):
    assert client.post("/api/v1/projects/demo/block", json=body).status_code == 400
    assert store.read("projects/demo.json") is None


def test_a_copy_takes_blocks_along_and_the_latest_change_wins(client, serve, store, tmp_path):
    client.published(make_wheel(tmp_path))
    client.block("==1.0")
    backup = open_store(str(tmp_path / "backup"), create=True)
    Copier(store, backup).copy()
    assert serve(backup).filenames() == []
    client.unblock("==1.0")
    Copier(backup, store).copy()
    assert serve(store).filenames() != []


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("demo 1.0", "not a requirement"),
        ("demo=1.0", "not a requirement"),
        ("", "not a requirement"),
        ("demo @ https://example.com/demo.whl", "a URL"),
        ("demo[fast]==1.0", "extras"),
        ("demo; os_name == 'nt'", "a marker"),
        ("demo-1.0-py3-none-any.whl", "a file's name"),
    ],
)
def test_a_requirement_that_is_no_name_and_versions_is_refused(capsys, typed, cause):
    assert cli.main(["block", typed, "--reason", "bad"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_the_commands_block_list_and_unblock(index, tmp_path):
    def run(*words):
        return tierwheel(*words, env=index.env)

    index.upload(make_wheel(tmp_path, "my_demo"))
    done = run("block", "My.Demo == 1.0", "--reason", "steals keys")
    assert (done.stdout, done.stderr) == ("blocked  my-demo==1.0\n", "")
    assert run("block", "my-demo==9", "--reason", "a slip").stderr.startswith("warning:")
    listed = run("list", "my-demo").stdout
    assert "steals keys" in listed
    assert "my-demo==9" in listed
    assert len(json.loads(run("list", "my-demo", "--json").stdout)["blocks"]) == 2
    done = run("unblock", "my-demo==1.0")
    assert done.stdout == "unblocked  my-demo==1.0\n"
    assert "my-demo==9" in done.stderr
    refusal("allow", "my-demo>1", env=index.env, exit_code=2)


@pytest.mark.slow
def test_yanking_an_overlays_release_gives_the_command_that_blocks_it(index, tmp_path):
    index.upload(make_wheel(tmp_path / "stock"))
    with start_index(tmp_path / "ours", "--upstream", index.view()) as ours:
        tierwheel("overlay", "demo", env=ours.env)
        ours.upload(*make_release(tmp_path / "dist", tiers=("baseline", "avx2")))
        said = tierwheel("yank", "demo==1.0", "--tier", "avx2", env=ours.env).stderr
        assert ("baseline" in said, "warning" in said) == (True, False)
        warning = tierwheel("yank", "demo==1.0", "--reason", "it's bad", env=ours.env).stderr
        assert "upstream's copy of 1.0" in warning
        tierwheel(*shlex.split(warning.splitlines()[-1])[1:], env=ours.env)
        assert ours.http.get("all/simple/demo/", headers=JSON).json()["files"] == []


@pytest.mark.slow
def test_status_and_publish_name_a_block(index, tmp_path, monkeypatch, capsys):
    def status(*pins):
        (tmp_path / "pins.txt").write_text("\n".join(pins))
        code = cli.main(["status", "--json", "-r", "pins.txt"])
        report = json.loads(capsys.readouterr().out)
        gets = {(host["version"], host["note"]) for host in report["hosts"]}
        return code, gets, [(gap["problem"], gap["command"]) for gap in report["gaps"]]

    monkeypatch.chdir(tmp_path)
    for name, value in index.env.items():
        monkeypatch.setenv(name, value)
    index.upload(make_wheel(tmp_path, tier="baseline"))
    for target in ("demo==2.0", "public"):
        cli.main(["block", target, "--reason", "steals keys"])
    cli.main(["publish", str(make_wheel(tmp_path, version="2.0", tier="baseline"))])
    assert "steals keys" in capsys.readouterr().err
    assert status() == (0, {("1.0", "2.0 is blocked")}, [])
    assert status("demo==2.0") == (1, {(None, None)}, [("blocked", "tierwheel list demo")])
    assert status("public") == (
        1,
        {("1.0", "2.0 is blocked"), (None, None)},
        [("blocked", "tierwheel list public")],
    )
