"""Folders, sdists, requirements, git URLs and patches."""

import functools
import http.server
import io
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from builder.inputs.sources.fetch import fetch
from builder.inputs.sources.git import apply_patches, check_patches
from builder.inputs.sources.locations import Download, Folder, Git, parse_location
from builder.inputs.sources.tree import Tree
from builder.inputs.sources.unpack import unpack_sdist
from tests.builder.building.harness import build, build_one, git, pack_sdist, write
from tests.support.programs import program, refusal, run
from tests.support.wheels import sha256_of
from tierwheel.errors import InvalidDistribution, TierwheelError
from tierwheel.wheels.reader import read_wheel

PATCH = "--- a/file\n+++ b/file\n@@ -1,2 +1,2 @@\n one\n-{}\n+{}\n"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("git+https://host/a/b@v1.0", Git("https://host/a/b", "v1.0")),
        ("git+https://me:secret@host/b.git", Git("https://me:secret@host/b.git", "HEAD")),
        ("b @ git+ssh://git@host/b.git@release/1", Git("ssh://git@host/b.git", "release/1")),
        ("git@host:a/b.git@main", Git("git@host:a/b.git", "main")),
        ("https://host/a/b.git", Git("https://host/a/b.git", "HEAD")),
    ],
)
def test_git_urls_are_read_as_people_type_them(typed, expected, tmp_path):
    assert parse_location(typed, tmp_path) == expected
    assert expected.name == "b"


@pytest.mark.parametrize(
    ("typed", "is_pinned"),
    [("a-b", False), ("a-b==1.*", False), ("a-b == 1.0", True), ("https://host/a-b-1.zip", False)],
)
def test_only_an_exact_requirement_counts_as_pinned(typed, is_pinned, tmp_path):
    location = parse_location(typed, tmp_path)
    assert isinstance(location, Download)
    assert (location.name, location.is_pinned) == ("a-b", is_pinned)


@pytest.fixture
def simple_index(project, tmp_path):
    (tmp_path / "simple").mkdir()
    sdist = pack_sdist(project, tmp_path / "simple" / "probe")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/simple/", sdist
        server.shutdown()


@pytest.mark.slow
def test_a_requirement_comes_from_pips_index_once_and_equals_its_sdist(simple_index, tmp_path):
    url, sdist = simple_index
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {url}\n")
    env = {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "PIP_INDEX_URL": "", "PIP_NO_INDEX": "0"}
    wheel = build_one("probe==1.0", "baseline", env=env)
    marker = read_wheel(wheel).marker
    assert (marker.source, marker.source_sha256) == (sdist.name, sha256_of(sdist))
    assert "no sdist of probe==2.0" in refusal("build", "probe==2.0", env=env)
    wrong_hash = f"{url}probe/{sdist.name}#sha256={'0' * 64}"
    assert "cannot download" in refusal("build", wrong_hash, env=env)

    moved = sdist.rename(tmp_path / sdist.name)
    assert build("probe==1.0", "--tier", "baseline", env=env)["baseline"]["status"] == "cached"
    assert build_one(moved, "baseline", "--no-cache", "-o", "b").read_bytes() == wheel.read_bytes()


def test_a_git_source_follows_its_ref_and_keeps_its_tag(tmp_path):
    (repository := tmp_path / "repository").mkdir()
    git(repository, "init", "--initial-branch=main")
    for version in ("1", "2"):
        (repository / "file").write_text(version)
        git(repository, "add", ".")
        git(repository, "commit", "-m", version)
        git(repository, "tag", "-am", version, f"v{version}")
    first = git(repository, "rev-parse", "HEAD~")
    for ref, content in [("v1", "1"), (first, "1"), ("main", "2"), ("HEAD", "2")]:
        source = fetch(Git(repository.as_uri(), ref), tmp_path / "cache")
        assert (source.tree.root / "file").read_text() == content
    tagged = fetch(Git(repository.as_uri(), "v1"), tmp_path / "cache")
    assert git(tagged.tree.root, "describe") == "v1"
    assert tagged.description.endswith(f"@{first}")
    with pytest.raises(TierwheelError, match="no branch or tag 'v3'"):
        fetch(Git(repository.as_uri(), "v3"), tmp_path / "cache")


@pytest.mark.slow
def test_a_recipe_builds_a_folder_of_a_git_repository(project, tmp_path):
    git(tmp_path, "init")
    git(tmp_path, "add", "project")
    git(tmp_path, "commit", "-m", "Start")
    git(tmp_path, "tag", "v1")
    recipe = (
        f'name = "probe"\nsource = "git+{tmp_path.as_uri()}"\nref = "v1"\nsubdirectory = "project"'
    )
    assert read_wheel(build_one(write(tmp_path, recipe=recipe), "baseline")).name.project == "probe"


def test_a_copy_leaves_out_earlier_builds_and_follows_links_that_leave(tmp_path):
    kept = ["build/helper.py", "src/a.c", "vendor/libfast.so", "dist/bundle.js"]
    left = ["build/temp.linux/a.d", "src/a.o", "src/a.cpython-311-x86_64-linux-gnu.so"]
    left += ["target/CACHEDIR.TAG", "out/CMakeCache.txt", "env/pyvenv.cfg", "dist/a-1.tar.gz"]
    for name in kept + left:
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).touch()
    (tmp_path / "LICENSE").write_text("MIT")
    (tmp_path / "tree" / "LICENSE").symlink_to("../LICENSE")
    (tmp_path / "tree" / "above").symlink_to("..")
    source = fetch(Folder(tmp_path / "tree"), tmp_path / "cache")
    copy = source.tree.copy_to(tmp_path / "deeper" / "copy")
    files = {str(path.relative_to(copy.root)) for path in copy.root.rglob("*") if path.is_file()}
    assert files == {*kept, "LICENSE"}
    assert Tree(copy.root).digest() == source.sha256


def test_what_git_tracks_is_source_and_other_compiled_files_are_named(tmp_path, capsys):
    tracked = ["pkg/probe.bpf.o", "pkg/vendor.abi3.so", "build/lib/a.py", "data/pyvenv.cfg"]
    tree = tmp_path / "repository" / "tree"
    for name in [*tracked, "pkg/stale.o"]:
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).touch()
    run(program("git"), "init", "-q", tree.parent)
    run(program("git"), "add", *tracked, cwd=tree)
    copy = fetch(Folder(tree), tmp_path / "cache").tree.copy_to(tmp_path / "copy").root
    assert {str(path.relative_to(copy)) for path in copy.rglob("*.*")} == set(tracked)
    assert "stale.o" in capsys.readouterr().err


def tar_of(path, *members):
    with tarfile.open(path, "w:gz") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member, io.BytesIO())
    return path


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", tarfile.REGTYPE, "")],
        [("{}/escaped", tarfile.REGTYPE, "")],
        [("a/link", tarfile.SYMTYPE, "../..")],
        [("link", tarfile.SYMTYPE, ".."), ("link/escaped", tarfile.SYMTYPE, "x")],
        [("link", tarfile.SYMTYPE, ".."), ("link/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "../escaped"), ("link", tarfile.LNKTYPE, "link")],
        [("link", tarfile.LNKTYPE, "../a-1.tar.gz")],
    ],
)
def test_an_sdist_cannot_write_outside_its_folder(tmp_path, members):
    members = [(name.format(tmp_path), *rest) for name, *rest in members]
    with pytest.raises(InvalidDistribution, match=r"leaves its folder|twice"):
        unpack_sdist(tar_of(tmp_path / "a-1.tar.gz", *members), tmp_path / "folder")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-1.tar.gz", "folder"]


def test_a_zip_sdist_is_held_to_its_folder_too(tmp_path):
    with zipfile.ZipFile(tmp_path / "a-1.zip", "w") as archive:
        archive.writestr("../escaped", "")
    with pytest.raises(InvalidDistribution, match="leaves it"):
        unpack_sdist(tmp_path / "a-1.zip", tmp_path / "folder")


def test_a_cut_off_sdist_is_called_damaged(project, tmp_path):
    sdist = pack_sdist(project, tmp_path)
    sdist.write_bytes(sdist.read_bytes()[:900])
    assert "probe-1.0.tar.gz is damaged" in refusal("build", sdist)


@pytest.fixture
def tree(tmp_path):
    """Inside another repository, where `git apply` would quietly skip its files."""
    git(tmp_path, "init")
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree" / "file").write_text("one\ntwo\n")
    return tmp_path / "tree"


@pytest.mark.parametrize("saved_on_windows", [False, True])
def test_patches_apply_on_top_of_each_other_however_they_were_saved(tree, saved_on_windows):
    patches = [Path("first.patch"), Path("second.patch")]
    for patch, change in zip(patches, [("two", "three"), ("three", "four")], strict=True):
        text = "diff --git a/file b/file\n" + PATCH.format(*change)
        patch.write_text(text, *(("utf-8-sig", None, "\r\n") if saved_on_windows else ()))
    check_patches(patches, tree)
    assert (tree / "file").read_bytes() == b"one\ntwo\n"
    with pytest.raises(TierwheelError, match=r"second\.patch does not apply"):
        check_patches(patches[1:], tree)
    apply_patches(patches, tree)
    assert (tree / "file").read_bytes() == b"one\nfour\n"


@pytest.mark.parametrize("path", ["../escaped", "link/escaped"])
def test_a_patch_cannot_write_outside_its_folder(tree, tmp_path, path):
    (tree / "link").symlink_to("..")
    Path("bad.patch").write_text(f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+text\n")
    with pytest.raises(TierwheelError, match="does not apply"):
        apply_patches([Path("bad.patch")], tree)
    assert not (tmp_path / "escaped").exists()


def test_a_folder_whose_build_reads_the_history_is_copied_with_its_repository(tmp_path):
    repository = tmp_path / "repository"
    for name in ("python/setup.py", "plain/setup.py", "src/core.c"):
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text("use_scm_version, setuptools_scm" * ("python" in name))
    git(repository, "init")
    git(repository, "add", ".")
    git(repository, "commit", "-m", "Start")
    git(repository, "tag", "v1.2.3")
    (repository / "untracked").touch()

    def copied(folder, name):
        source = fetch(Folder(repository / folder), tmp_path / "cache")
        snapshot = source.tree.copy_to(tmp_path / f"snapshot of {name}")
        return source, snapshot.copy_to(tmp_path / name).root

    clean, copy = copied("python", "clean")
    assert git(copy, "describe", "--tags", "--dirty") == "v1.2.3"
    assert {path.name for path in copy.parent.iterdir()} == {".git", "plain", "python", "src"}
    (repository / "src/core.c").write_text("edited")
    edited, copy = copied("python", "edited")
    assert git(copy, "describe", "--tags", "--dirty") == "v1.2.3-dirty"
    assert edited.sha256 != clean.sha256
    assert [path.name for path in copied("plain", "alone")[1].iterdir()] == ["setup.py"]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("pyproject.toml", 'version.source = "vcs"', True),
        ("setup.py", 'run(["git", "describe"])', True),
        ("setup.py", 'sources = ["../src/core.c"]', True),
        ("lib/CMakeLists.txt", "include_directories(../../include)", True),
        ("lib/CMakeLists.txt", "include_directories(../include)", False),
        ("setup.py", 'print("wait...")', False),
    ],
)
def test_build_files_show_whether_a_folder_needs_its_repository(tmp_path, name, text, expected):
    (tmp_path / "lib").mkdir()
    (tmp_path / name).write_text(text)
    assert Tree(tmp_path).looks_outside() == expected
