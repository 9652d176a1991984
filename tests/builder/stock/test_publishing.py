"""`publish` beside a public project: the overlay, and what it refuses for the sake of stock."""

import sys

import pytest

from tests.support.issuer import rule_for
from tests.support.programs import run
from tests.support.s3 import free_ports
from tests.support.wheels import PYTHON, make_release, make_sdist, make_wheel
from tierwheel.cli import main

pytestmark = pytest.mark.slow

NEWER = f"{PYTHON}-{PYTHON}-manylinux_2_17_x86_64.manylinux_2_24_x86_64"
ARM = f"{PYTHON}-{PYTHON}-manylinux_2_17_aarch64"


@pytest.fixture
def publish(index, capsys):
    """Returns what it told the user."""

    def command(*arguments, exit_code=0):
        assert main(["publish", *map(str, arguments)]) == exit_code, capsys.readouterr().err
        return capsys.readouterr().err

    return command


def listed(index):
    accept = {"accept": "application/vnd.pypi.simple.v1+json"}
    response = index.http.get("all/simple/demo/", headers=accept)
    return {file["filename"] for file in response.json()["files"]}


def test_plain_publish_of_a_public_project_keeps_other_hosts_files(
    public, index, publish, tmp_path
):
    theirs = [make_sdist(public.folder()), make_wheel(public.folder(), tag=ARM)]
    theirs.append(make_wheel(public.folder(), tag="cp39-cp39-manylinux_2_17_x86_64"))
    tiers = make_release(tmp_path / "dist", marker=public.marker_for(theirs[0]))
    publish(tmp_path / "dist")
    assert listed(index) == {file.name for file in (*theirs, *tiers)}
    on_arm = ["--platform", "manylinux_2_17_aarch64", "--only-binary", ":all:", "-d", tmp_path]
    run(sys.executable, "-m", "pip", "download", *on_arm, "-i", index.view(), "demo")
    assert (tmp_path / theirs[1].name).exists()


def test_a_private_project_with_a_public_name_is_served_alone(public, index, publish, tmp_path):
    make_sdist(public.folder(), files={"theirs.py": ""})
    make_wheel(public.folder(), version="99")
    tiers = make_release(tmp_path / "dist", marker=public.marker_for(make_sdist(tmp_path)))
    publish(tmp_path / "dist")
    assert listed(index) == {tier.name for tier in tiers}


def test_a_ci_job_can_ask_for_the_overlay_of_wheels_that_are_up(
    public, index, publish, issuer, tmp_path, monkeypatch
):
    sdist = make_sdist(public.folder())
    tiers = make_release(tmp_path / "dist", marker=public.marker_for(sdist))
    private = make_wheel(tmp_path, "secret")
    # With no upstream, an import leaves the choice open, as earlier releases did.
    assert main(["store", "import", str(tmp_path / "dist"), "--store", index.store]) == 0
    index.upload(private)
    rule = rule_for(issuer.url, projects=["demo", "secret"])
    audience = index.http.post("api/v1/trust", json=rule).json()["audience"]
    monkeypatch.delenv("TIERWHEEL_TOKEN")
    for arguments, exit_code in ((tiers, 0), (tiers, 0), ([private], 1)):
        monkeypatch.setenv("TIERWHEEL_ID_TOKEN", issuer.token(audience))
        message = publish(*arguments, "--overlay", exit_code=exit_code)
    assert "tierwheel overlay secret" in message
    assert sdist.name in listed(index)


def test_a_tier_that_stock_would_beat_is_refused_until_adopt_gives_it_the_tags(
    public, publish, tmp_path
):
    marker = public.marker_for(make_wheel(public.folder(), tag=NEWER))
    tiers = make_release(tmp_path / "old", tiers=["baseline", "avx2"], marker=marker)
    assert "tierwheel adopt" in publish(*tiers, exit_code=1)
    publish(*tiers, "--no-overlay")
    assert "--allow-outranked" in publish(*tiers, "--overlay", exit_code=1)

    assert main(["adopt", str(tiers[0]), "--no-stock", "-o", str(tmp_path / "plain")]) == 0
    assert [path.name for path in (tmp_path / "plain").iterdir()] == [tiers[0].name]
    for tier in tiers:
        assert main(["adopt", str(tier), "-o", str(tmp_path / "new")]) == 0
    assert "installers prefer" not in publish(tmp_path / "new", "--overlay")


def test_an_outranked_tier_goes_up_by_its_own_flag_alone(public, index, publish, tmp_path):
    stock = make_wheel(public.folder())
    tier = make_wheel(tmp_path, tier="baseline", tag="cp39-abi3-manylinux_2_17_x86_64")
    assert stock.name in publish(tier, "--overlay", "--allow-lacking", exit_code=1)
    assert stock.name in publish(tier, "--overlay", "--allow-outranked")
    assert listed(index) == {stock.name, tier.name}


@pytest.mark.parametrize(
    ("overlay", "member"), [("--overlay", "demo/_avif.so"), ("--no-overlay", "demo/_avif.txt")]
)
def test_a_wheel_that_has_no_record_is_compared(public, publish, tmp_path, overlay, member):
    make_wheel(public.folder(), files={member: ""})
    marker = public.marker_for(make_sdist(public.folder())) if overlay == "--no-overlay" else {}
    tier = make_wheel(tmp_path, tier="baseline", marker=marker)
    assert "_avif" in publish(tier, overlay, "--allow-outranked", exit_code=1)
    publish(tier, overlay, "--allow-lacking")


def test_a_silent_index_is_no_clean_record_but_holds_up_no_private_project(
    publish, tmp_path, monkeypatch
):
    def tier(name, version="1.0", source=None):
        marker = {"source": source or f"{name}-{version}.tar.gz", "source_sha256": "0" * 64}
        return make_wheel(tmp_path, name, version, "baseline", marker=marker)

    monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{free_ports(1)[0]}/")
    monkeypatch.setenv("PIP_RETRIES", "0")
    # To hide upstream's files, now or earlier, does not show that the project is private.
    assert "Connection refused" in publish(tier("demo"), "--no-overlay", exit_code=1)
    publish(tier("demo"), "--no-overlay", "--allow-lacking")
    publish(tier("demo", "2.0"), exit_code=1)
    # Its source shows that, and so does an index whose upstream does not have that sdist.
    publish(tier("own", source="folder"), "--no-overlay")
    publish(tier("private"))
    publish(tier("private", "2.0"))
