"""publish, list, yank, unyank, delete and overlay, against a real index."""

import json
from http.server import BaseHTTPRequestHandler

import pytest

from tests.support.programs import refusal, tierwheel
from tests.support.s3 import free_ports
from tests.support.servers import create_token, start_http, start_index
from tests.support.wheels import make_release, make_sdist, make_wheel
from tierwheel.http.network import Network
from tierwheel.index.access import IndexAccess
from tierwheel.index.client import IndexClient, IndexRequestFailed
from tierwheel.ranking import ListedFile
from tierwheel.wheels.name import FileName

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Shared, so each test has a project of its own."""
    with start_index(tmp_path_factory.mktemp("store"), "--max-file-size", "100kB") as running:
        yield running


def statuses(result):
    return [outcome["status"] for outcome in json.loads(result.stdout)]


def test_a_folder_goes_up_as_one_commit_and_can_be_sent_again(index, tmp_path):
    folder = tmp_path / "my dist"
    make_release(folder, "again"), make_sdist(folder, "again")
    (folder / "build.log").touch()
    first, second = (tierwheel("publish", folder, "--json", env=index.env) for _ in range(2))
    assert (statuses(first), statuses(second)) == (["published"] * 4, ["unchanged"] * 4)
    assert "warning" not in first.stderr
    details = json.loads(tierwheel("list", "Again", "--json", env=index.env).stdout)
    assert [len(change["files"]) for change in details["history"]] == [4]


def test_a_release_is_judged_with_what_the_index_already_has(index, tmp_path):
    baseline, avx2, avx512 = make_release(tmp_path, "later")
    assert "--tier baseline" in tierwheel("publish", avx2, env=index.env).stderr
    tierwheel("publish", baseline, env=index.env)
    assert "warning" not in tierwheel("publish", avx512, env=index.env).stderr


def test_a_tier_that_joins_a_yanked_release_is_said_to_be_yanked(index, tmp_path):
    baseline, avx2, _ = make_release(tmp_path, "recalled")
    index.upload(baseline)
    index.http.post("api/v1/projects/recalled/releases/1.0/yank")
    assert f"{avx2.name} is yanked" in tierwheel("publish", avx2, env=index.env).stderr


def test_releases_are_listed_yanked_and_deleted(index, tmp_path):
    index.upload(*make_release(tmp_path, "managed"))

    def run(*args):
        return tierwheel(*args, env=index.env).stdout

    assert "managed" in run("list").split()
    assert "4avx512" in run("yank", "managed==1.0", "--tier", "v4", "--reason", "wrong sums")
    assert run("delete", "managed", "1.0", "--tier", "avx2").count("\n") == 1
    rows = run("list", "managed").splitlines()[1:]
    assert [row.partition("by tests")[2].strip() for row in rows] == [
        "yanked: wrong sums",
        "deleted",
        "",
    ]
    run("unyank", "managed", "1.0")
    assert "yanked" not in run("list", "managed")
    run("overlay", "managed", "--off")
    assert json.loads(run("list", "managed", "--json"))["overlay"] is False
    assert "NAME VERSION" in refusal("delete", "managed", exit_code=2, env=index.env)
    assert "absent" in refusal("list", "absent", env=index.env)


def test_bad_files_are_refused_with_nothing_stored(index, tmp_path):
    good = make_wheel(tmp_path, "bad", tier="baseline")
    damaged = make_wheel(tmp_path / "damaged", "bad", tier="avx2")
    damaged.write_bytes(damaged.read_bytes()[:200])
    (tmp_path / "empty").mkdir()
    for other, words in {
        tmp_path / "absent": "does not exist",
        tmp_path / "empty": "holds no wheel",
        damaged: "damaged",
        make_wheel(tmp_path, "bad", tier="avx2", requires=["numpy"]): "dependencies",
        make_wheel(tmp_path / "b", "bad", tier="baseline", files={"x": ""}): "one name",
        make_wheel(tmp_path, "bad", files={str(n): "" for n in range(2000)}): "--max-file-size",
    }.items():
        assert words in refusal("publish", good, other, env=index.env)
    assert index.http.get("simple/bad/").status_code == 404


def test_a_wrong_token_or_index_is_named(index, tmp_path):
    wheel = make_wheel(tmp_path, "denied")
    wrong = "tw_" + "0" * 64
    for settings, words in [
        ({"TIERWHEEL_TOKEN": wrong}, "does not accept this token"),
        ({"TIERWHEEL_TOKEN": ""}, "needs a token"),
        ({"TIERWHEEL_TOKEN": create_token(index.store, "reader", "read")}, "can only read"),
        ({"TIERWHEEL_INDEX": f"{index.url}elsewhere"}, "root URL"),
        ({"TIERWHEEL_INDEX": f"http://127.0.0.1:{free_ports(1)[0]}"}, "cannot reach"),
    ]:
        message = refusal("publish", wheel, env=index.env | settings)
        assert words in message
        assert wrong not in message


@pytest.mark.parametrize("path", ["elsewhere", "avx2"])
def test_a_wrong_url_is_not_taken_for_a_missing_project(index, path):
    right, wrong = (
        IndexClient(IndexAccess(url, index.token), Network())
        for url in (index.url, f"{index.url}{path}/")
    )
    assert (right.published("absent").files, right.offered("absent")) == ((), [])
    for ask in (wrong.published, wrong.offered):
        with pytest.raises(IndexRequestFailed, match="root URL"):
            ask("absent")


def test_a_file_that_cannot_be_checked_is_not_called_sound():
    class Down(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(503)

    file = ListedFile(FileName.parse("demo-1.0.tar.gz"), digests={"sha256": "0" * 64})
    with start_http(Down) as url, pytest.raises(IndexRequestFailed, match="503"):
        IndexClient(IndexAccess(url), Network(retries=0)).is_damaged(file)


def test_a_replica_that_is_restarting_is_asked_again():
    answers = [(503, b"restarting"), (200, b'{"projects": ["demo"]}')]

    class Restarting(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answers.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with start_http(Restarting) as url:
        assert tierwheel("list", "--index", url).stdout == "demo\n"
