import json
import os
from contextlib import chdir
from datetime import timedelta

import pytest

from index_server.access.tokens import Tokens
from index_server.catalog.hosted import hosted_repository
from index_server.commands.store import main
from index_server.maintenance.collecting import collect
from index_server.maintenance.copying import Copier
from index_server.maintenance.verifying import verify
from index_server.storage.opening import open_store
from tests.index_server.conftest import bearer, new_token
from tests.support.wheels import make_release, make_sdist, make_wheel, sha256_of
from tierwheel.errors import TierwheelError

NOW = timedelta(0)


@pytest.fixture
def backup(tmp_path):
    return open_store(str(tmp_path / "backup"), create=True)


@pytest.fixture
def command(capsys):
    """Runs `tierwheel store` in this process. Returns its exit code and its JSON."""

    def run(*arguments):
        capsys.readouterr()
        return main([*map(str, arguments), "--json"]), json.loads(capsys.readouterr().out)

    return run


def blob_of(store, wheel):
    (path,) = (p for p in store.root.glob("files/*/*") if p.read_bytes() == wheel.read_bytes())
    return path


def test_verify_names_each_changed_lost_or_unreadable_thing(client, store, command, tmp_path):
    wheels = client.published(*make_release(tmp_path))
    client.published(make_wheel(tmp_path, "other"))
    assert command("verify", "--store", store)[0] == 0
    blob_of(store, wheels[0]).write_bytes(wheels[0].read_bytes()[:-1] + b"!")
    blob_of(store, wheels[1]).unlink()
    (store.root / "projects" / "other.json").write_text("{")
    code, report = command("verify", "--store", store)
    changed, lost, unreadable = report["problems"]
    assert code == 1
    assert changed.startswith(wheels[0].name)
    assert lost.startswith(wheels[1].name)
    assert "projects/other.json" in unreadable


def test_gc_takes_only_what_is_unnamed_and_past_its_grace(serve, any_store, tmp_path):
    client = serve(any_store)
    client.published(*make_release(tmp_path))
    client.withdraw("delete", tier="avx512")
    client.withdraw("yank", tier="avx2")
    any_store.swap("files/demo/notes.txt", b"not ours", None)
    assert collect(any_store).removed == []
    planned = collect(any_store, NOW, dry_run=True).removed
    assert len(planned) == 2
    assert collect(any_store, NOW).removed == planned
    assert len(list(any_store.entries("files/"))) == 5
    assert verify(any_store).problems == []


def test_gc_spares_the_files_of_a_damaged_or_lost_manifest(client, store, command, tmp_path):
    for name in ("damaged", "lost"):
        client.published(make_wheel(tmp_path, name))
    (store.root / "projects" / "damaged.json").write_text("{}x")
    (store.root / "projects" / "lost.json").unlink()
    assert command("gc", "--grace", "0", "--store", store)[0] == 1
    assert len(list(store.entries("files/"))) == 4
    assert verify(store).without_manifest == ["lost"]


@pytest.mark.parametrize("action", ["verify", "repair"])
def test_a_lost_manifest_is_a_problem_once_no_publish_can_be_running(
    client, store, command, tmp_path, action
):
    client.published(make_wheel(tmp_path, "lost"))
    (store.root / "projects" / "lost.json").unlink()
    assert command(action, "--store", store)[0] == 0
    for path in store.root.glob("files/lost/*"):
        os.utime(path, (0, 0))
    code, report = command(action, "--store", store)
    assert (code, [problem.split()[0] for problem in report["problems"]]) == (1, ["lost"])


def test_gc_spares_a_project_whose_manifest_came_from_another_store(
    client, store, backup, tmp_path
):
    client.published(*make_release(tmp_path))
    Copier(store, backup).copy()
    (backup.root / "projects" / "demo.json").replace(store.root / "projects" / "demo.json")
    found = collect(store, NOW)
    assert (found.removed, len(found.problems)) == ([], 1)


def test_a_name_that_failed_to_copy_is_still_not_upstreams(client, store, backup, tmp_path):
    blob_of(store, client.published(make_wheel(tmp_path))[0]).unlink()
    assert Copier(store, backup).copy().problems
    assert not hosted_repository(backup).read("demo").value.admits_upstream


def test_gc_clears_uploads_that_a_killed_server_left(store):
    stale, running = store.spool_folder / "stale", store.spool_folder / "running"
    stale.touch()
    running.touch()
    os.utime(stale, (0, 0))
    collect(store, NOW)
    assert list(store.spool_folder.iterdir()) == [running]


def test_gc_between_a_publishs_blobs_and_its_commit_fails_it_whole(client, store, tmp_path):
    client.published(make_wheel(tmp_path, version="0.9"))
    real_put = store.put

    def put_then_collect(key, path):
        real_put(key, path)
        collect(open_store(str(store.root)), NOW)

    store.put = put_then_collect
    wheel = make_wheel(tmp_path)
    assert client.publish(wheel).status_code == 503
    assert wheel.name not in client.filenames()
    store.put = real_put
    client.published(wheel)
    assert verify(store).problems == []


def test_a_copy_there_and_back_serves_the_same(
    client, serve, store, location, backup, command, tmp_path
):
    client.published(*make_release(tmp_path), make_sdist(tmp_path), overlay="true")
    client.withdraw("yank", tier="avx2", reason="slow")
    client.withdraw("delete", tier="avx512")
    assert command("copy", location, "--store", store)[1]["files"] == 3
    assert command("copy", location, "--store", store)[1]["files"] == 0
    assert command("copy", backup, "--store", location)[0] == 0
    restored = serve(backup, client.headers["authorization"].split()[1])
    assert (
        restored.get("/api/v1/projects/demo").json() == client.get("/api/v1/projects/demo").json()
    )
    assert (verify(backup).blobs, verify(backup).problems) == (6, [])


def test_an_old_backup_never_undoes_what_came_after_it(client, serve, store, backup, tmp_path):
    wheels = client.published(*make_release(tmp_path), overlay="true")
    client.withdraw("yank", tier="baseline")
    token = new_token(store, "leaked")
    Copier(store, backup).copy()
    client.withdraw("unyank", tier="baseline")
    client.withdraw("yank", tier="avx2", reason="slow")
    client.withdraw("delete", tier="avx512")
    client.put("/api/v1/projects/demo/overlay", json={"enabled": False})
    Tokens(store).revoke("leaked", "tests")

    for source, target in [(backup, store), (store, backup)]:
        assert Copier(source, target).copy().problems == []
        merged = serve(target)
        states = {file["filename"]: file["yanked"] for file in merged.files()}
        assert states == {wheels[0].name: False, wheels[1].name: "slow"}
        assert merged.get("/api/v1/projects/demo").json()["overlay"] is False
        assert merged.get("/simple/", headers=bearer(token)).status_code == 401


def test_a_copy_skips_conflicts_and_damage_and_goes_on(client, serve, store, backup, tmp_path):
    wheels = [client.published(make_wheel(tmp_path, version=v))[0] for v in ("1.0", "2.0", "3.0")]
    client.withdraw("delete", "1.0")
    (theirs,) = serve(backup).published(make_wheel(tmp_path / "b", files={"demo/b.py": ""}))
    blob_key = blob_of(store, wheels[1]).name
    blob_of(store, wheels[1]).write_bytes(b"rot")
    conflict, damage = Copier(store, backup).copy().problems
    assert theirs.name in conflict
    assert blob_key in damage
    assert serve(backup).filenames() == [wheels[2].name, theirs.name]
    assert verify(backup).problems == []


def test_import_takes_a_pypiserver_folder_and_can_be_repeated(serve, location, command, tmp_path):
    folder = tmp_path / "my packages"
    good = [*make_release(folder / "demo"), make_sdist(folder)]
    make_wheel(folder, "broken").write_bytes(b"not a zip")
    (folder / "old-1.0.egg").touch()
    (folder / "._demo-1.0.tar.gz").touch()
    open_store(location, create=True)
    for expected in ("added", "existing"):
        code, report = command("import", folder, "--store", location)
        assert code == 1
        assert sorted(report[expected]) == sorted(path.name for path in good)
        assert [problem.split()[0] for problem in report["problems"]] == ["broken"]
        assert report["ignored"] == [str(folder / "old-1.0.egg")]
    assert all(path.exists() for path in good)
    assert len(serve(open_store(location)).files()) == 4


def test_import_takes_a_tier_with_no_audit_only_on_request(store, command, tmp_path):
    wheel = make_wheel(tmp_path / "wheels", tier="avx2", marker={"audit": None})
    code, report = command("import", wheel.parent, "--store", store)
    assert (code, report["added"]) == (1, [])
    code, report = command("import", wheel.parent, "--store", store, "--allow-unaudited")
    assert (code, report["added"]) == (0, [wheel.name])


def test_import_asks_the_servers_upstream_whether_a_wheel_is_an_overlay(
    serve, store, upstream, command, tmp_path
):
    upstream.link(stock := upstream.add())
    serve(store, upstream=upstream.url).files()
    marker = {"source": stock.name, "source_sha256": sha256_of(stock)}
    ours = make_wheel(tmp_path / "wheels", tier="avx2", marker=marker)
    assert command("import", ours.parent, "--store", store)[0] == 0
    assert serve(store, upstream=upstream.url).filenames() == [ours.name, stock.name]


@pytest.mark.parametrize("action", [["verify"], ["gc"], ["copy", "elsewhere"]])
def test_a_mistyped_store_is_not_taken_for_an_empty_one(tmp_path, action):
    with pytest.raises(TierwheelError, match=r"typo.*--store"), chdir(tmp_path):
        main([*action, "--store", "typo"])
    assert list(tmp_path.iterdir()) == []
