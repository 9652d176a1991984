"""`release` and `rollback` where nothing needs a compiler."""

import json
import shlex
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.inputs.recipes.loader import load_recipe
from builder.inputs.recipes.targets import Target
from builder.inputs.sources.fetch import fetch
from builder.inputs.sources.tree import Tree
from builder.project.fetching import Fetcher
from builder.project.own import changed_since
from builder.releasing.plan import Row, State, with_project
from builder.releasing.relocking import Stale, with_hashes
from builder.releasing.staging import Note, Staged, folder_of
from builder.releasing.summary import Summary
from builder.toolchain.processes import Runner
from tests.builder.releasing.team import PYTHON
from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.cpus import needs_tier
from tests.support.multi import make_multi
from tests.support.wheels import make_release, make_sdist, make_wheel, sha256_of
from tierwheel import cli
from tierwheel.errors import TierwheelError
from tierwheel.files import decode
from tierwheel.locks.model import LockedPackage
from tierwheel.python.interpreter import Interpreter
from tierwheel.ranking import ListedFile
from tierwheel.requirements import read_lines
from tierwheel.wheels.name import FileName

pytestmark = needs_linux_x86_64

TOP = 'lock = "requirements.txt"\nbench = "python job.py"\n'
DEMO = '[[package]]\nsource = "demo"\n'


@pytest.fixture
def tierwheel(index, tmp_path, monkeypatch, capsys):
    for name, value in index.env.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "requirements.txt").write_text("demo==1.0\n")
    (tmp_path / "tierwheel.toml").write_text(TOP + DEMO)

    def run(*words, exit_code=0, as_json=True):
        code = cli.main([*words, "--json"] if as_json else [*words])
        printed = capsys.readouterr()
        assert code == exit_code, printed
        return json.loads(printed.out) if printed.out and as_json else printed.err

    return run


def outcome(tierwheel, exit_code=0):
    [row] = tierwheel("release", "--dry-run", exit_code=exit_code)["packages"]
    return row["outcome"]


def publish(index, tmp_path):
    """Stand-ins for what the recipe would build."""
    [package] = load_recipe(tmp_path / "tierwheel.toml")
    marker = {"settings": package.fingerprint(Target.host())}
    parts = make_release(tmp_path / "dist", marker=marker)
    index.upload(*parts, make_multi(parts, marker=marker), make_sdist(tmp_path / "dist"))


@pytest.mark.parametrize(
    ("change", "is_another_build"),
    [
        ('math = "relaxed"', True),
        ('train = "python job.py"', True),
        ('tiers = ["baseline", "sse4"]', True),
        ('math = "strict"', False),
        ('test = "python -m pytest"', False),
        ('tiers = ["baseline", "avx2"]', False),
    ],
)
def test_only_what_shapes_the_wheels_makes_work(
    tierwheel, index, tmp_path, change, is_another_build
):
    assert outcome(tierwheel, exit_code=1) == "missing"
    publish(index, tmp_path)
    (tmp_path / "tierwheel.toml").write_text(TOP + DEMO + change)
    assert outcome(tierwheel, is_another_build) == ("missing" if is_another_build else "up to date")


def test_a_tier_that_is_rolled_back_stays_out_until_the_recipe_drops_it(tierwheel, index, tmp_path):
    publish(index, tmp_path)
    withdrawn = tierwheel("rollback", "demo", "--tier", "avx512", "--reason", "wrong")["files"]
    assert sorted(name.split("-")[2] for name in withdrawn) == ["1multi", "4avx512"]
    assert outcome(tierwheel) == "rolled back"
    (tmp_path / "tierwheel.toml").write_text(f'{TOP}python = ["{PYTHON}", "3.99"]\n{DEMO}')
    assert {row["outcome"] for row in tierwheel("release", "--dry-run")["packages"]} == {
        "rolled back"
    }
    (tmp_path / "tierwheel.toml").write_text(f'{TOP}tiers = ["baseline", "avx2"]\n{DEMO}')
    assert outcome(tierwheel, exit_code=1) == "missing"
    assert sorted(tierwheel("rollback", "demo", "--undo")["files"]) == sorted(withdrawn)
    assert outcome(tierwheel) == "up to date"
    tierwheel("rollback", "demo", "--undo", exit_code=1)


def test_a_build_that_was_yanked_is_not_said_to_be_up_to_date(tierwheel, index, tmp_path):
    publish(index, tmp_path)
    index.http.post("api/v1/projects/demo/releases/1.0/yank", json={"tier": "avx2"})
    assert outcome(tierwheel) == "rolled back"


@pytest.mark.parametrize(
    ("recipe", "words", "named"),
    [
        (TOP.replace("requirements", "absent") + DEMO, [], "absent.txt"),
        (TOP + DEMO.replace("demo", "other"), [], "other"),
        (TOP + DEMO.replace("demo", "demo==2.0") + 'version = "2.0"', [], 'source = "demo"'),
        ('lock = "requirements.txt"\n' + DEMO, [], "bench"),
        (f'{TOP}platforms = "linux-aarch64"\n{DEMO}', [], "platforms"),
        (TOP + DEMO, ["--python", "3.99"], "3.99"),
        (TOP + DEMO, ["--again", "dmeo"], "demo"),
    ],
)
def test_a_slip_is_named_before_any_work(tierwheel, tmp_path, recipe, words, named):
    (tmp_path / "tierwheel.toml").write_text(recipe)
    assert named in tierwheel("release", *words, exit_code=2)


def test_a_lock_that_some_host_cannot_install_is_refused_before_any_build(tierwheel, tmp_path):
    wheel = f"other-1-cp{PYTHON.replace('.', '')}-abi3-manylinux_2_28_x86_64.whl"
    (tmp_path / "pylock.toml").write_text(
        'lock-version = "1.0"\n[[packages]]\nname = "demo"\nversion = "1.0"\n'
        f'[[packages]]\nname = "other"\nversion = "1"\nwheels = [{{ name = "{wheel}" }}]\n'
    )
    top = TOP.replace("requirements.txt", "pylock.toml")
    for fleet in ('glibc = "2.17"', 'platforms = ["linux", "linux-arm64"]'):
        (tmp_path / "tierwheel.toml").write_text(f"{top}{fleet}\n{DEMO}")
        assert "other 1 " in tierwheel("release", exit_code=1)
        gaps = tierwheel("status", exit_code=1)["gaps"]
        assert {gap["problem"] for gap in gaps if gap["package"] == "other"} == {"nothing"}


def file_with(digest):
    return ListedFile(FileName.parse("demo-1.0-py3-none-any.whl"), digests={"sha256": digest})


DIGESTS = st.sets(st.sampled_from([letter * 64 for letter in "abcdef"]), min_size=1)


@given(
    DIGESTS,
    DIGESTS,
    DIGESTS,
    st.sampled_from([" ", " \\\n    ", " \\\r\n\t"]),
    st.sampled_from(["--hash=sha256:{}", "--hash sha256:{}", '--hash="sha256:{}"']),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_hashes_change_in_place_and_nothing_else_does(old, wanted, gone, gap, option, encoding):
    gone = (gone & old) - wanted
    hashes = "".join(gap + option.format(digest) for digest in sorted(old))
    before, after = "# Café\nfirst==1 --hash=sha256:11\n", "\n    # via app\nlast==1\n"
    locked = LockedPackage("demo", "1.0", hashes=frozenset(f"sha256:{each}" for each in old))
    stale = Stale(locked, list(map(file_with, wanted)), list(map(file_with, gone)))
    edited = with_hashes(f"{before}demo==1.0{hashes}{after}".encode(encoding), [stale])
    assert edited.startswith(before.encode(encoding))
    assert decode(edited).endswith(after)
    _, demo, _ = read_lines([("requirements.txt", False)], lambda _: edited)
    assert demo.hashes == {f"sha256:{each}" for each in (old | wanted) - gone}


def test_another_glibc_does_not_bring_a_build_back_and_any_folder_of_the_project_will_do(
    tierwheel, index, tmp_path, monkeypatch
):
    publish(index, tmp_path)
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    assert tierwheel("rollback", "demo", "--reason", "x")["lock"]["path"] == "../requirements.txt"
    (tmp_path / "tierwheel.toml").write_text(f'{TOP}glibc = "2.28"\n{DEMO}')
    assert outcome(tierwheel) == "rolled back"
    hosts = tierwheel("status")["hosts"]
    assert {host["system"] for host in hosts} == {"glibc 2.28+ x86_64"}


def test_each_python_is_told_to_reinstall_its_own_version(tierwheel, index, tmp_path):
    publish(index, tmp_path)
    lines = "demo==1.0; python_version < '3.12'\ndemo==2.0; python_version >= '3.12'"
    (tmp_path / "requirements.txt").write_text(lines)
    (tmp_path / "tierwheel.toml").write_text(f'{TOP}python = ["3.11", "3.12"]\n{DEMO}')
    assert shlex.split(tierwheel("rollback", "demo", "--reason", "x")["on_hosts"])[-2:] == [
        "demo==1.0; python_version == '3.11'",
        "demo==2.0; python_version == '3.12'",
    ]


@needs_tier("avx2")
def test_no_gain_holds_only_for_the_tiers_that_were_timed(tierwheel, index, tmp_path):
    [package] = load_recipe(tmp_path / "tierwheel.toml")
    found = {"python": PYTHON, "settings": package.fingerprint(Target.host())}
    for tiers, exit_code in [(["baseline"], 1), (["baseline", "avx2", "avx512"], 0)]:
        index.http.post("api/v1/projects/demo/releases/1.0/decline", json=found | {"tiers": tiers})
        assert outcome(tierwheel, exit_code) == ("missing" if exit_code else "no gain")


def pure(folder, name, version, *requires, **more):
    return make_wheel(folder, name, version, tag="py3-none-any", requires=requires, **more)


def fetched(tmp_path):
    [package], python = load_recipe(tmp_path / "tierwheel.toml"), Interpreter(Path(sys.executable))
    scratch = Path(tempfile.mkdtemp(dir=tmp_path))
    wheels = Fetcher(package.project, python, Runner(tmp_path / "log"), scratch).wheels()
    return {wheel.name.removesuffix("-py3-none-any.whl") for wheel in wheels.values()}


@pytest.mark.slow
def test_pip_resolves_what_is_not_pinned_with_our_index_first_and_no_token(
    tierwheel, index, tmp_path, monkeypatch
):
    ours, public, extra = tmp_path / "ours", tmp_path / "public", "Provides-Extra: more\n"
    index.upload(pure(ours, "private", "1.0", "shared", "late; extra == 'more'", metadata=extra))
    needs = ["private[more]", "held; extra == 'all'", "last; extra == 'more'"]
    pure(public, "demo", "1.0", *needs, metadata=extra)
    for release in [
        ("private", "99"),
        # The newest of each clashes, or needs what no index has, and so pip must go back.
        ("late", "3", "absent"),
        ("late", "2", "private>1"),
        ("late", "1", "shared<2", "demo[more]"),
        ("last", "1"),
        ("demo", "2.0"),
        *((name, version) for name in ("shared", "held") for version in "12"),
    ]:
        pure(public, *release)
    built, seen = pure(tmp_path, "source", "1.0"), tmp_path / "seen"
    backend = f"""import os, shutil
open({str(seen)!r}, "w").write(repr(os.environ))
def build_wheel(folder, *_, **__):
    return os.path.basename(shutil.copy({str(built)!r}, folder))"""
    settings = (
        '[build-system]\nrequires = ["demo>1"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    make_sdist(public, "source", files={"backend.py": backend, "pyproject.toml": settings})
    monkeypatch.setenv("PIP_FIND_LINKS", str(public))
    (tmp_path / "requirements.txt").write_text("demo[all]==1.0\nsource\n-c held.txt\n")
    (tmp_path / "held.txt").write_text("held<2\n")
    expected = "demo-1.0 private-1.0 late-1 shared-1 held-1 last-1 source-1.0"
    assert fetched(tmp_path) == set(expected.split())
    assert index.token not in seen.read_text()

    (tmp_path / "requirements.txt").write_text("private==99\n")
    with pytest.raises(TierwheelError, match=index.url) as refusal:
        fetched(tmp_path)
    assert cli.main(str(refusal.value).rpartition(": tierwheel ")[2].split()) == 0
    assert fetched(tmp_path) == {"private-99"}

    # With our index down, a public project could take the private one's place.
    (tmp_path / "requirements.txt").write_text("private\n")
    monkeypatch.setenv("PIP_RETRIES", "0")
    index.stop()
    with pytest.raises(TierwheelError, match=index.url):
        fetched(tmp_path)


def test_pins_that_override_a_dependency_are_kept(tierwheel, tmp_path, monkeypatch):
    pure(tmp_path / "public", "demo", "1.0", "shared[more]<2")
    pure(tmp_path / "public", "shared", "2")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "public"))
    (tmp_path / "requirements.txt").write_text("demo==1.0\nshared==2\n")
    assert fetched(tmp_path) == {"demo-1.0", "shared-2"}


def stage(tmp_path, *files):
    """As a job that builds would leave it."""
    row = Row("demo", "1.0", PYTHON, State.BUILT)
    (folder := folder_of(row, tmp_path / "optimized/release")).mkdir(parents=True)
    for file in files:
        shutil.copy(file, folder)
    Staged(folder, Note("", row)).save()


def test_printed_commands_work_from_where_the_recipe_and_the_index_were_named(
    tierwheel, index, tmp_path, monkeypatch
):
    def follow(text):
        for command in text[text.index("tierwheel ") :].split(" && "):
            tierwheel(*shlex.split(command)[1:], as_json=False)

    monkeypatch.delenv("TIERWHEEL_INDEX")
    monkeypatch.chdir(tmp_path.parent)
    release = ["release", tmp_path.name, "--index", index.url]
    parts = make_release(tmp_path / "dist")
    index.upload(parts[0])
    index.http.post("api/v1/projects/demo/releases/1.0/yank")
    # A build's own code may leave another project's wheel there.
    stage(tmp_path, *parts, make_multi(parts), make_wheel(tmp_path, "other"))
    follow(tierwheel(*release, "--step", "publish", exit_code=1).partition("run: ")[2])
    [row] = tierwheel(*release, "--step", "publish")["packages"]
    assert row["outcome"] == "published"
    assert index.http.get("api/v1/projects").json()["projects"] == ["demo"]

    tierwheel("rollback", "demo", "--reason", "x", "--recipe", *release[1:])
    [row] = tierwheel(*release, "--dry-run")["packages"]
    follow(row["reason"])
    assert tierwheel(*release, "--dry-run")["packages"][0]["outcome"] == "up to date"


def test_a_blocked_version_is_not_said_to_be_released(tierwheel, index, tmp_path):
    tierwheel("block", "demo==1.0", "--reason", "harmful", as_json=False)
    stage(tmp_path, *make_release(tmp_path / "dist"))
    assert "harmful" in tierwheel("release", "--step", "publish", exit_code=1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "-i https://me:secret@other.example/simple\ndemo==1.0"),
        ("poetry.lock", '[metadata]\n[[package]]\nname = "demo"\nversion = "1.0"'),
    ],
)
def test_a_lock_of_another_index_is_refused_before_any_work(tierwheel, index, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "tierwheel.toml").write_text(TOP.replace("requirements.txt", name) + DEMO)
    for step in ([], ["--step", "build"]):
        refusal = tierwheel("release", *step, exit_code=1)
        assert f"{index.url}simple/" in refusal
        assert "secret" not in refusal
    assert not (tmp_path / "optimized").exists()


def test_hosts_are_told_of_a_rollback_even_if_the_lock_cannot_follow(tierwheel, index, tmp_path):
    publish(index, tmp_path)
    [multi] = (tmp_path / "dist").glob("*1multi*")
    lines = f"-i https://other.example/simple\ndemo==1.0 --hash=sha256:{sha256_of(multi)}"
    (tmp_path / "requirements.txt").write_text(lines)
    report = tierwheel("rollback", "demo", "--reason", "x", exit_code=1)
    assert not report["lock"]["updated"]
    assert report["on_hosts"].endswith(" demo==1.0")


def test_status_does_not_pass_a_lock_that_still_has_a_withdrawn_wheel(tierwheel, index, tmp_path):
    publish(index, tmp_path)
    index.upload(stock := make_wheel(tmp_path / "stock"))
    files = [*(tmp_path / "dist").glob("*1multi*"), stock]
    lock = "demo==1.0" + "".join(f" --hash=sha256:{sha256_of(file)}" for file in files)
    (tmp_path / "requirements.txt").write_text(lock)
    tierwheel("rollback", "demo", "--reason", "x")
    assert not tierwheel("status")["gaps"]
    (tmp_path / "requirements.txt").write_text(lock)
    [gap] = tierwheel("status", exit_code=1)["gaps"]
    tierwheel(*shlex.split(gap["command"])[1:])
    assert not tierwheel("status")["gaps"]


def test_the_command_for_a_python_outside_the_fleet_does_not_pass_for_done(
    tierwheel, index, tmp_path
):
    publish(index, tmp_path)
    [gap, *_] = tierwheel("status", "--python", "3.99", exit_code=1)["gaps"]
    assert "3.99" in tierwheel(*shlex.split(gap["command"])[1:], exit_code=2)


def test_what_is_staged_is_no_part_of_the_source_of_a_recipe_with_no_lock(tmp_path):
    (recipe := tmp_path / "tierwheel.toml").write_text('name = "demo"')
    [package] = with_project(load_recipe(recipe), recipe)
    before = fetch(package.source, tmp_path.parent / "sources").sha256
    stage(tmp_path)
    assert fetch(package.source, tmp_path.parent / "sources").sha256 == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_pylock_that_windows_saved_is_updated_like_any_other(
    tierwheel, index, tmp_path, encoding
):
    stock, lock = make_wheel(tmp_path), tmp_path / "pylock.toml"
    wheel = f'{{ path = "{stock.name}", hashes.sha256 = "{sha256_of(stock)}" }}'
    text = '# Café\r\nlock-version = "1.0"\r\n[[packages]]\r\nname = "demo"\r\nversion = "1.0"\r\n'
    (tmp_path / "tierwheel.toml").write_text(TOP.replace("requirements.txt", lock.name) + DEMO)
    results = []
    for each in ("utf-8", encoding):
        lock.write_bytes(f"{text}wheels = [{wheel}]\r\n".encode(each))
        if not results:
            publish(index, tmp_path)
        assert tierwheel("release", "--step", "lock")["lock"]["updated"]
        results.append(lock.read_bytes())
    assert results[0] == results[1]
    assert results[1].startswith(text.encode())
    assert "1multi" in tomllib.loads(results[1].decode())["packages"][0]["wheels"][0]["name"]


@pytest.mark.parametrize(
    ("name", "text", "is_changed"),
    [
        ("own/__init__.py", "a\r\nb\r\n", False),
        ("README.md", "more", False),
        ("notes.py", "new", False),
        ("pyproject.toml", '[project]\ndependencies = ["a"]\n[tool.other]', False),
        ("pyproject.toml", '[project]\ndependencies = ["a", "b"]', True),
        ("CMakeLists.txt", "other", True),
        ("own/added.py", "", True),
    ],
)
def test_a_change_to_published_code_is_seen(tmp_path, name, text, is_changed):
    files = {"own/__init__.py": "a\nb\n", "README.md": "", "CMakeLists.txt": ""}
    files["pyproject.toml"] = '[project]\ndependencies = ["a"]'
    sdist = make_sdist(tmp_path, "own", files=files)
    (tmp_path / "tree/own").mkdir(parents=True)
    for each, content in (files | {name: text}).items():
        (tmp_path / "tree" / each).write_bytes(content.encode())
    assert changed_since(sdist, Tree(tmp_path / "tree"), ".") == [name] * is_changed


def test_a_lock_that_could_not_be_judged_gets_no_all_clear():
    assert list(Summary(None).lines())
    assert not list(Summary(None, lock_failure="the index is down").lines())
