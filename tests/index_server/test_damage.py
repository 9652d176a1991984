"""Damage is never served, is named by verify, and has a way out."""

import json
import random
import shutil
import sys
from datetime import timedelta

import pytest

from index_server.catalog.hosted import hosted_repository
from index_server.commands.store import main
from index_server.maintenance.collecting import collect
from index_server.maintenance.copying import Copier
from index_server.maintenance.verifying import verify
from index_server.storage.opening import open_store
from index_server.upstream.listing import upstream_repository
from tests.support.programs import ROOT, program, run, tierwheel
from tests.support.upstream import StaticIndex
from tests.support.wheels import make_release, make_wheel, sha256_of


def path_of(store, name, project="demo", repository=hosted_repository):
    return store.root / repository(store).read(project).value.blobs[name].key


def flip(path, at=-1):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


@pytest.fixture
def repair(store, capsys):
    def repaired(*options):
        capsys.readouterr()
        code = main(["repair", "--json", "--store", str(store.root), *map(str, options)])
        report = json.loads(capsys.readouterr().out)
        assert code == bool(report["problems"])
        return report

    return repaired


@pytest.fixture
def backup(tmp_path):
    return open_store(str(tmp_path / "backup"), create=True)


@pytest.mark.parametrize("was_served", [False, True])
@pytest.mark.parametrize("at", [0, 1_500_000, -1])
def test_a_flipped_byte_is_never_served_and_a_publish_heals_it(
    client, store, tmp_path, at, was_served
):
    wheel = make_wheel(tmp_path, files={"data": random.Random(0).randbytes(2_500_000)})
    client.published(wheel)
    link, content = client.link(wheel.name), wheel.read_bytes()
    if was_served:
        assert client.get(link).content == content
    flip(path_of(store, wheel.name), at)
    answer = client.get(link)
    assert answer.status_code == 500 or content[:-1].startswith(answer.content)
    for again in (client.get(link), client.head(link)):
        assert (again.status_code, again.headers["cache-control"]) == (500, "no-store")
    assert client.publish(wheel).json() == {"added": [], "existing": [wheel.name]}
    assert client.get(link).content == content


@pytest.mark.slow
def test_the_publish_command_sends_a_damaged_file_again(index, tmp_path):
    wheels = [make_wheel(tmp_path, version=v, tag="py3-none-any") for v in "123"]
    index.upload(*wheels)
    store = open_store(index.store)
    flip(path_of(store, wheels[0].name))
    path_of(store, f"{wheels[1].name}.metadata").unlink()
    lines = tierwheel("publish", *wheels, env=index.env).stdout.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["repaired", "repaired", "unchanged"]
    assert verify(store).problems == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"version":"1.0"', '"version":"banana"'),
        ('"version":"1.0"', '"version":"2.0"'),
        ('"filename":"demo-', '"filename":"'),
        ('"key":"files/', '"key":"../'),
        ('"marker":{', '"marker":{"contains":7,'),
        ('"marker":{', '"marker":{"deep":' + "[" * 500 + "]" * 500 + ","),
        ('{"files"', '{"deep":' + "[" * 5000 + "]" * 5000 + ',"files"'),
        ('{"files"', '{"allowed":["banana"],"files"'),
    ],
    ids=lambda text: text[:20],
)
def test_a_manifest_of_nonsense_fails_alone_and_is_named(client, store, tmp_path, old, new):
    for name in ("demo", "other"):
        client.published(make_wheel(tmp_path, name, tier="avx2"))
    manifest = store.root / "projects" / "demo.json"
    assert old in manifest.read_text()
    manifest.write_text(manifest.read_text().replace(old, new))
    answer = client.get("/simple/demo/")
    assert (answer.status_code, "projects/demo.json" in answer.text) == (500, True)
    assert client.get("/").status_code == client.get("/simple/other/").status_code == 200
    (problem,) = verify(store).problems
    assert "projects/demo.json" in problem


def test_repair_goes_by_hash_and_lists_what_it_could_not(client, store, backup, repair, tmp_path):
    in_backup, in_folder, nowhere = client.published(*make_release(tmp_path / "built"))
    Copier(store, backup).copy()
    (folder := tmp_path / "my wheels").mkdir()
    shutil.copy(in_folder, folder / "renamed.whl")
    flip(shutil.copy(nowhere, folder / nowhere.name))
    for wheel in (in_folder, nowhere):
        flip(path_of(backup, wheel.name))
    for wheel in (in_backup, in_folder, nowhere):
        flip(path_of(store, wheel.name))
    path_of(store, f"{in_folder.name}.metadata").unlink()

    report = repair("--from", backup.root, "--from", folder)
    assert report["restored"] == [
        f"{in_backup.name}, from {backup.root}",
        f"{in_folder.name}, from {folder}",
        f"{in_folder.name}.metadata, from its own file",
    ]
    (problem,) = report["problems"]
    assert (nowhere.name in problem, sha256_of(nowhere) in problem) == (True, True)
    assert len(repair("--from", nowhere.parent)["restored"]) == 1
    assert verify(store).problems == []


def test_repair_asks_upstream_for_its_own_files_alone(serve, store, repair, tmp_path):
    with StaticIndex(tmp_path / "upstream") as upstream:
        client = serve(store, upstream=upstream.url)
        same, changed = upstream.add("same"), upstream.add("changed")
        for wheel in (same, changed):
            client.get(client.link(wheel.name, wheel.parent.name)).raise_for_status()
            path_of(store, wheel.name, wheel.parent.name, upstream_repository).unlink()
        flip(changed)
        flip(path_of(store, client.published(make_wheel(tmp_path))[0].name))
        report = repair("--upstream", upstream.url)
    assert report["restored"] == [f"{same.name}, from upstream"]
    assert [problem.split("-")[0] for problem in report["problems"]] == ["demo", "changed"]
    assert "/demo/" not in upstream.requests


@pytest.mark.parametrize("damage", [lambda path: path.write_text("{"), lambda path: path.unlink()])
def test_a_manifest_is_rolled_back_on_request_and_no_later_file_is_lost(
    client, serve, store, backup, repair, tmp_path, damage
):
    (old,) = client.published(make_wheel(tmp_path))
    Copier(store, backup).copy()
    (later,) = client.published(make_wheel(tmp_path, version="2.0"))
    damage(store.root / "projects" / "demo.json")
    (problem,) = repair("--from", backup.root)["problems"]
    assert "--roll-back" in problem

    report = repair("--from", backup.root, "--roll-back")
    assert report["problems"] == collect(store, timedelta(0)).problems == []
    assert verify(store).problems == []
    assert serve(store).filenames() == [old.name]
    assert later.read_bytes() in [(store.root / key).read_bytes() for key in report["set_aside"]]


def test_upstream_does_not_stand_in_for_a_project_whose_manifest_is_lost(
    client, serve, store, backup, repair, upstream, tmp_path
):
    (ours,) = client.published(make_wheel(tmp_path))
    strangers = upstream.add(version="9.0")
    Copier(store, backup).copy()
    (store.root / "projects" / "demo.json").unlink()
    replica = serve(store, upstream=upstream.url)
    for path in ("/simple/demo/", f"/files/demo/{sha256_of(strangers)}/{strangers.name}"):
        assert replica.get(path).status_code == 500
    assert not upstream.requests
    repair("--from", backup.root, "--roll-back")
    assert serve(store, upstream=upstream.url).filenames() == [ours.name]


def test_a_failed_first_publish_keeps_no_served_project_from_upstream(
    serve, store, upstream, every_request_is_answered_anew
):
    client = serve(store, upstream=upstream.url, upstream_ttl=0)
    first = upstream.add()
    assert client.filenames() == [first.name]
    hosted_repository(store).put_chunks("demo", [b"left by a kill"])
    assert [upstream.add(version="2.0").name, first.name] == client.filenames()


ON_A_FULL_DISK = """
import contextlib, pathlib, sys
from datetime import timedelta
from index_server.access.tokens import Tokens
from index_server.app import create_app
from index_server.maintenance.collecting import collect
from index_server.options import Options
from index_server.storage.opening import open_store
from tests.index_server.conftest import Client, bearer, new_token
from tests.support.wheels import make_wheel

disk, wheels = map(pathlib.Path, sys.argv[1:])
store = open_store(str(disk / "store"), create=True)
new_token(store, "leaked")

def fill():
    with contextlib.suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))

with Client(create_app(store, Options()), headers=bearer(new_token(store, "admin"))) as client:
    client.published(make_wheel(wheels))
    fill()
    print(client.publish(make_wheel(wheels, version="2")).status_code)
    fill()
    Tokens(store).revoke("leaked", "tests")
    print(Tokens(store).all()[0].state)
    fill()
    print(client.withdraw("delete").status_code)
    fill()
    print(len(collect(store, timedelta(0)).removed))
"""


@pytest.mark.slow
def test_revoke_delete_and_gc_work_on_a_full_disk(tmp_path):
    """The disk is a small tmpfs, which the child alone can see."""
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"'
    on_disk = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, disk]
    if run(*on_disk, "true", check=False).returncode:
        pytest.skip("this kernel gives no mount namespace")
    result = run(*on_disk, sys.executable, "-c", ON_A_FULL_DISK, disk, tmp_path, cwd=ROOT)
    assert result.stdout.split() == ["507", "revoked", "200", "2"]
