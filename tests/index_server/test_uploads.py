import gzip
import hashlib
import tarfile
import zipfile

import pytest

from index_server.maintenance.importing import import_folder
from tests.support.wheels import PYTHON, make_release, make_sdist, make_wheel, sha256_of


@pytest.fixture
def refused(client, store):
    """Checks that a request was refused in one line, and left nothing in the store."""

    def check(response, words, status=400):
        assert response.status_code == status, response.text
        assert words in response.text
        assert response.text.count("\n") == 1
        for prefix in ("projects/", "files/", "incoming/"):
            assert list(store.entries(prefix)) == []

    return check


def legacy(client, path, filename=None, **fields):
    form = {":action": "file_upload", "protocol_version": "1"} | fields
    return client.post(
        "/legacy/", data=form, files={"content": (filename or path.name, path.read_bytes())}
    )


def test_the_same_bytes_again_change_nothing_and_never_unyank(client, store, tmp_path):
    wheels = client.published(*make_release(tmp_path))
    client.withdraw("yank")
    before = list(store.entries("projects/")), list(store.entries("files/"))
    assert client.publish(*wheels).json() == {"added": [], "existing": [w.name for w in wheels]}
    assert legacy(client, wheels[0]).status_code == 200
    assert (list(store.entries("projects/")), list(store.entries("files/"))) == before


@pytest.mark.parametrize(("name", "version"), [("demo", "1.0"), ("Demo", "1.0"), ("demo", "1.0.0")])
def test_a_name_keeps_its_bytes_however_it_is_spelled(client, tmp_path, name, version):
    (first,) = client.published(make_wheel(tmp_path / "first", tier="avx2"))
    other = make_wheel(tmp_path, name, version, "avx2", files={"demo/new.py": ""})
    other = other.rename(other.with_name(other.name.replace("demo", name)))
    response = client.publish(make_wheel(tmp_path, tier="baseline"), other)
    assert response.status_code == 409
    assert "--rebuild" in response.text
    assert client.filenames() == [first.name]


@pytest.mark.parametrize("is_same", [True, False], ids=["the same bytes", "other bytes"])
def test_a_replica_goes_by_what_another_published_just_after_it(serve, store, tmp_path, is_same):
    ours, theirs = serve(store), serve(store)
    wheel = make_wheel(tmp_path)
    again = wheel if is_same else make_wheel(tmp_path / "other", files={"more.py": ""})
    ours.published(make_wheel(tmp_path, version="0.9"))
    theirs.published(wheel)
    response = ours.publish(again)
    assert response.status_code == (200 if is_same else 409)
    assert not is_same or response.json() == {"added": [], "existing": [wheel.name]}
    assert ours.get(ours.link(wheel.name)).content == wheel.read_bytes()


def test_one_bad_file_keeps_the_whole_release_out(client, refused, tmp_path):
    wheels = make_release(tmp_path)
    wheels[2].write_bytes(wheels[2].read_bytes()[:-30])
    refused(client.publish(*wheels), f"{wheels[2].name} is damaged")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"build": "3avx2"}, "no marker confirms it"),
        ({"tier": "avx512", "build": "1baseline"}, "marker for avx512"),
        ({"tier": "avx2", "build": ""}, "marker for avx2"),
        ({"tier": "avx2", "marker": {"tier": "amx"}}, "unknown tier 'amx'"),
        ({"tier": "baseline", "marker": {"audit": {"verdict": "violates"}}}, "more than baseline"),
        ({"tier": "avx2", "marker": {"source": "\ud800"}}, "damaged tierwheel.json"),
        ({"metadata": f"Requires-Python: >={'9' * 5000}\n"}, "invalid metadata"),
        ({"requires": [f"six>={'9' * 5000}"]}, "invalid metadata"),
        ({"tag": "-".join(["a.b.c.d.e"] * 3)}, "125 tags"),
        ({"files": {"../../etc/cron": ""}}, "member that leaves it"),
        ({"files": {"demo-1.0.dist-info/METADATA": "Name: other\nVersion: 1.0\n"}}, "'other'"),
        ({"metadata": "\n" + "x" * 9_000_000}, "above the limit"),
    ],
)
def test_a_wheel_at_odds_with_itself_is_refused(client, refused, tmp_path, options, words):
    refused(client.publish(make_wheel(tmp_path, **options)), words)


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        ({"requires": ["numpy>=2"]}, "numpy>=2"),
        ({"metadata": "Provides-Extra: gpu\n"}, "the extra gpu"),
        ({"metadata": "Requires-Python: >=3.11\n"}, "Requires-Python"),
    ],
)
def test_tiers_must_declare_the_same_dependencies(client, refused, tmp_path, difference, words):
    baseline = make_wheel(tmp_path, tier="baseline")
    avx2 = make_wheel(tmp_path, tier="avx2", **difference)
    refused(client.publish(baseline, avx2), words)
    client.published(baseline)
    assert words in client.publish(avx2).text


def test_dependencies_may_differ_in_spelling_and_between_platforms(client, tmp_path):
    client.published(
        make_wheel(tmp_path, tier="baseline", requires=["Num_Py (>=1, <3)", "six"]),
        make_wheel(tmp_path, tier="avx2", requires=["six", "num-py<3,>=1"]),
        make_wheel(tmp_path, tier="avx2", tag=f"{PYTHON}-{PYTHON}-win_amd64", requires=["pywin32"]),
        make_wheel(tmp_path, version="2.0", tier="avx2"),
    )
    assert len(client.files()) == 4


@pytest.mark.parametrize(
    "filename",
    ["../demo-1.0.tar.gz", "/demo-1.0.tar.gz", "a/demo-1.0.tar.gz", "demo-1.0.egg", "<b>-1.0.zip"],
)
def test_a_file_name_with_a_path_or_markup_is_refused(client, refused, tmp_path, filename):
    refused(legacy(client, make_sdist(tmp_path), filename), "Keep the name")


@pytest.mark.parametrize("algorithm", ["sha256", "md5", "blake2_256"])
def test_each_digest_is_checked(client, refused, tmp_path, algorithm):
    wheel = make_wheel(tmp_path)
    refused(legacy(client, wheel, **{f"{algorithm}_digest": "0" * 64}), f"{algorithm}_digest")
    digest = hashlib.blake2b(digest_size=32) if "blake" in algorithm else hashlib.new(algorithm)
    digest.update(wheel.read_bytes())
    assert legacy(client, wheel, **{f"{algorithm}_digest": digest.hexdigest().upper()}).is_success


def test_a_form_that_is_at_odds_with_its_files_is_refused(client, refused, tmp_path):
    wheels = make_release(tmp_path)
    refused(legacy(client, wheels[0], name="other"), "name or version")
    refused(legacy(client, wheels[0], version="2"), "name or version")
    refused(legacy(client, wheels[0], **{":action": "submit"}), "file_upload")
    refused(client.publish(*wheels, sha256_digest=sha256_of(wheels[0])), "for each file")
    refused(client.publish(*wheels, overlay="maybe"), "true or false")
    refused(client.publish(wheels[0], make_wheel(tmp_path, "other")), "demo, other")


def test_a_cut_off_or_malformed_upload_is_refused(client, refused, tmp_path):
    wheel = make_wheel(tmp_path)
    request = client.build_request(
        "POST", "/legacy/", files={"content": (wheel.name, wheel.read_bytes())}
    )
    headers = {"content-type": request.headers["content-type"]}
    refused(client.post("/legacy/", content=request.read()[:-8], headers=headers), "cut off")
    refused(
        client.post("/legacy/", content=request.read().replace(b"\r", b"", 1), headers=headers),
        "not a valid",
    )
    refused(client.post("/legacy/", json={}), "multipart/form-data")
    refused(client.post("/legacy/", files={"other": b""}), "has no file")


def test_a_long_readme_is_taken_and_an_endless_one_is_not(client, refused, tmp_path):
    wheel = make_wheel(tmp_path)
    refused(legacy(client, wheel, description="x" * 17_000_000), "16 MiB", 413)
    refused(legacy(client, wheel, classifiers=["x"] * 10_001), "10,000 fields", 413)
    assert legacy(client, wheel, description="x" * 5_000_000).is_success


def test_a_file_above_the_limit_is_refused(serve, store, refused, tmp_path):
    wheel = make_wheel(tmp_path)
    size = wheel.stat().st_size
    refused(serve(store, max_file_size=size - 1).publish(wheel), "--max-file-size", 413)
    serve(store, max_file_size=size).published(wheel)


def test_sdists_are_hosted_in_both_packings(client, tmp_path):
    zipped = tmp_path / "demo-2.0.zip"
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("demo-2.0/PKG-INFO", "Name: demo\nVersion: 2.0\nRequires-Python: >=3\n")
    client.published(make_sdist(tmp_path), zipped)
    assert [file.get("requires-python") for file in client.files()] == [">=3", None]


def test_a_damaged_or_bottomless_sdist_is_refused(client, refused, tmp_path):
    sdist = make_sdist(tmp_path)
    sdist.write_bytes(sdist.read_bytes()[:-4])
    refused(client.publish(sdist), "is damaged")
    refused(client.publish(make_sdist(tmp_path, files={"PKG-INFO": "Name: x"})), "in its metadata")
    sparse = tarfile.TarInfo("demo-1.0/sparse")
    sparse.pax_headers = {"GNU.sparse.map": "not,numbers"}
    sdist.write_bytes(gzip.compress(sparse.tobuf()))
    refused(client.publish(sdist), "is damaged")
    for kind, words in [(tarfile.REGTYPE, "unpacks beyond"), (tarfile.XHDTYPE, "metadata above")]:
        header = tarfile.TarInfo("demo-1.0/huge")
        header.size, header.type = 2**40, kind
        sdist.write_bytes(gzip.compress(header.tobuf(tarfile.GNU_FORMAT)))
        refused(client.publish(sdist), words)


@pytest.mark.parametrize("tier", ["baseline", "avx2"])
@pytest.mark.parametrize("audit", [None, {"verdict": "not audited"}])
def test_a_tier_needs_a_passing_audit_by_every_route(serve, store, refused, tmp_path, tier, audit):
    client = serve(store)
    wheel = make_wheel(tmp_path / "dist", tier=tier, marker={"audit": audit})
    refused(client.publish(wheel), "--allow-unaudited")
    refused(legacy(client, wheel), "--allow-unaudited")
    imported = import_folder(store, wheel.parent, "tests")
    assert (imported.added, len(imported.problems)) == ([], 1)
    serve(store, allow_unaudited=True).published(wheel)
    assert client.publish(wheel).json()["existing"] == [wheel.name]


def test_no_flag_lets_in_a_known_violation(serve, store, refused, tmp_path):
    wheel = make_wheel(tmp_path, tier="avx2", marker={"audit": {"verdict": "violates"}})
    refused(serve(store, allow_unaudited=True).publish(wheel), "more than avx2")


def test_an_index_can_require_an_audit_of_wheels_with_no_tier(serve, store, refused, tmp_path):
    client = serve(store, require_audit=True)
    refused(client.publish(make_wheel(tmp_path)), "--require-audit")
    arm = {"tag": f"{PYTHON}-{PYTHON}-manylinux_2_17_aarch64"}
    client.published(
        make_wheel(tmp_path, tier="baseline", marker={"audit": {"verdict": "dispatches"}}),
        make_wheel(tmp_path, tier="baseline", marker={"audit": {"verdict": "not audited"}}, **arm),
        make_wheel(tmp_path, tag="py3-none-any"),
        make_wheel(tmp_path, **arm),
        make_sdist(tmp_path),
    )
