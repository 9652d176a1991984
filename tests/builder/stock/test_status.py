"""What `status` calls a gap, and which command it gives."""

import json
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.builder.building.harness import write
from tests.client_plugin.environments import needs_linux_x86_64, platform_tag
from tests.index_server.web.conftest import cells_for, texts, visit
from tests.support.multi import make_multi
from tests.support.results import make_results, save_results
from tests.support.wheels import TAG, make_release, make_sdist, make_wheel, sha256_of
from tierwheel import cli

pytestmark = [pytest.mark.slow, needs_linux_x86_64]

RECIPE = 'source = "demo==1.0"\ntiers = ["baseline", "avx2"]\n'
BUILD = "tierwheel build tierwheel.toml --package demo --version 1.0"
PUBLISH = "-o dist/demo-1.0 && tierwheel publish dist/demo-1.0"


def tierwheel(*arguments, exit_code=0):
    """In this process, which saves a second a call. Returns its output and its errors."""
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as errors:
        code = cli.main(list(map(str, arguments)))
    assert exit_code in (None, code), errors.getvalue()
    return SimpleNamespace(code=code, out=out.getvalue(), errors=errors.getvalue())


def status(*arguments):
    result = tierwheel("status", "--json", *arguments, exit_code=None)
    assert result.out, result.errors
    report = json.loads(result.out)
    assert result.code == bool(report["gaps"])
    return report


def gets(*arguments):
    return [(h["tier"], h["version"], h["gets"], h["gap"]) for h in status(*arguments)["hosts"]]


def asking(*lines):
    Path("r.txt").write_text("\n".join(lines))
    return "-r", "r.txt"


def gaps(*arguments):
    return [(gap["problem"], gap["command"]) for gap in status(*arguments)["gaps"]]


@pytest.fixture
def tiers(index, tmp_path):
    write(tmp_path, recipe=RECIPE)
    return make_release(tmp_path / "dist", tiers=["baseline", "avx2"])


def test_each_thing_that_the_recipe_asks_for_and_the_index_lacks(index, public, tiers):
    make_sdist(public.folder())
    assert gaps() == [("no tiers", f"{BUILD} --skip-published {PUBLISH}")]
    tierwheel("publish", tiers[0], "--no-overlay")
    assert gaps() == [("missing tier", f"{BUILD} --skip-published {PUBLISH}")]
    index.upload(tiers[1])
    assert gaps() == []
    assert gaps("--python", "3.99") == [
        ("missing Python", f"{BUILD} --skip-published --python 3.99 {PUBLISH}")
    ]
    assert gaps("--glibc", "2.12") == [
        ("missing system", f"{BUILD} --rebuild 1 --glibc 2.12 {PUBLISH}")
    ]


def test_stock_wins_only_on_the_systems_that_take_its_newer_tag(public, tiers):
    for minor in (12, 28):
        make_wheel(public.folder(), tag=platform_tag(f"manylinux_2_{minor}_x86_64"))
    tierwheel("publish", "dist", "--overlay", "--allow-outranked", "--allow-lacking")
    report = status()
    assert [
        (host["system"], host["gets"], host["gap"])
        for host in report["hosts"]
        if host["tier"] == "avx2"
    ] == [
        ("glibc 2.12+ x86_64", "stock", None),
        ("glibc 2.17+ x86_64", "avx2", None),
        ("glibc 2.28+ x86_64", "stock", "outranked"),
    ]
    assert [gap["command"] for gap in report["gaps"]] == [f"{BUILD} --rebuild 1 {PUBLISH}"]


def test_tiers_that_reach_older_systems_than_asked_are_not_said_to_be_missing(index, tiers):
    index.upload(*tiers)
    hosts = status("--glibc", "2.28")["hosts"]
    assert [(host["system"], host["gets"], host["note"] or None) for host in hosts] == [
        ("glibc 2.28+ x86_64", "baseline", None),
        ("glibc 2.28+ x86_64", "avx2", None),
    ]


def test_a_tier_that_was_left_out_by_measurement_is_no_gap(tiers, tmp_path):
    save_results(tmp_path / "dist", make_results(tiers, {"baseline": 1, "avx2": 2}))
    tierwheel("publish", "dist")
    assert status()["hosts"][1]["note"] == "avx2 was left out by measurement"


def test_a_yank_is_a_gap_only_where_it_leaves_a_host_with_nothing(index, tiers):
    index.upload(*tiers)
    tierwheel("yank", "demo==1.0", "--tier", "avx2")
    assert (gaps(), status()["hosts"][1]["note"]) == ([], "avx2 was withdrawn")
    tierwheel("yank", "demo==1.0")
    assert set(gaps()) == {("nothing", "tierwheel unyank demo 1.0")}
    tierwheel("delete", "demo==1.0")
    assert gaps() == [("nothing", f"{BUILD} --rebuild 1 {PUBLISH}")]


def test_a_private_name_is_neither_sent_upstream_nor_built_from_there(index, public, tmp_path):
    make_wheel(public.folder(), version="99")
    write(tmp_path, recipe='name = "demo"')
    assert [problem for problem, _ in gaps()] == ["nothing"]
    (tmp_path / "tierwheel.toml").unlink()
    index.upload(make_wheel(tmp_path, tier="avx2", marker={"source": "demo-1.0.tar.gz"}))
    [(problem, command)] = gaps()
    assert (problem, command.split()[2]) == ("nothing", "SOURCE")


def test_a_requirement_with_no_tiers_is_a_gap_only_if_hosts_cannot_get_it(index, public, tmp_path):
    make_wheel(public.folder(), tag="py3-none-any")
    (tmp_path / "r.txt").write_text("demo\nabsent==2\n")
    report = status("-r", "r.txt")
    assert [(h["package"], h["gets"], h["gap"]) for h in report["hosts"]] == [
        ("absent", None, "nothing"),
        ("demo", "stock", None),
    ]


def test_requirements_files_decide_what_each_host_gets(index, public, tmp_path):
    stock = make_wheel(public.folder())
    make_sdist(public.folder())
    make_wheel(public.folder(), version="2.0", tag="py3-none-any")
    make_wheel(public.folder("app"), "app", tag="py3-none-any", requires=["demo"])
    tiers = make_release(tmp_path / "dist", tiers=["baseline", "avx2"])
    tierwheel("publish", "dist", "--overlay")
    served = [("baseline", "1.0", "baseline", None), ("avx2", "1.0", "avx2", None)]

    # A hosted package stays in the report when the file names only what depends on it.
    assert {(h["package"], h["gap"]) for h in status(*asking("app"))["hosts"]} == {
        ("app", None),
        ("demo", "newer version"),
    }

    (public.root / "limits.txt").write_text("demo<2")
    assert gets(*asking(f"-c {public.url.rstrip('/')}/limits.txt")) == served

    marked = asking("demo==1.0; python_version < '3.99'", "demo==2.0; python_version >= '3.99'")
    assert gets(*marked) == served
    assert {version for _, version, *_ in gets(*marked, "--python", "3.99")} == {"2.0"}

    locked = f"demo==1.0 --hash=sha256:{sha256_of(stock)}"
    assert {tuple(row[2:]) for row in gets(*asking(locked))} == {("stock", "ruled out")}
    to_add = [re.search(r"--hash=\w+:\w+", g["message"])[0] for g in status("-r", "r.txt")["gaps"]]
    assert to_add == [f"--hash=sha256:{sha256_of(tier)}" for tier in tiers]
    assert gets(*asking(" ".join([locked, *to_add]))) == served

    from_source = gets(*asking("--no-binary demo", "demo==1.0"))
    assert {tuple(row[2:]) for row in from_source} == {("sdist", "ruled out")}


def test_a_file_that_names_the_plain_view_gives_tiers_only_through_a_multi_wheel(index, tiers):
    index.upload(*tiers)
    file = asking(f"--index-url {index.view()}", "demo")
    assert gets(*file)[1] == ("avx2", "1.0", "baseline", "ruled out")
    index.upload(make_multi(tiers))
    assert gets(*file) == [("baseline", "1.0", "multi", None), ("avx2", "1.0", "multi", None)]


def test_a_file_that_sends_pip_elsewhere_gets_no_report(index, public, tiers):
    index.upload(*tiers)
    for line in [
        f"-i {public.url}",
        f"--index-url={index.view('avx2')}",
        f"--pre --extra-index-url {index.view()}",
        "--no-index",
        "-f wheels",
    ]:
        result = tierwheel("status", *asking("demo", line), exit_code=1)
        assert (result.out, "r.txt, line 2" in result.errors) == ("", True)


def test_hosts_get_only_a_file_that_every_line_of_hashes_allows(index, tiers):
    index.upload(*tiers)
    baseline, avx2 = (f"--hash=sha256:{sha256_of(wheel)}" for wheel in tiers)
    Path("c.txt").write_text(f"demo==1.0 {baseline}")
    file = asking("-c c.txt", f"demo==1.0 {baseline} {avx2}")
    assert gets(*file)[1] == ("avx2", "1.0", "baseline", "ruled out")


def test_odd_input_gets_one_line_that_names_its_place(index):
    for line in [
        "numpy=1.0",
        "demo; python_version ~= 'x'",
        "demo; 'a' in extras",
        f"demo=={'9' * 5000}",
        f"demo; {'(' * 5000}",
        "demo --hash=md5:00",
        "-r",
    ]:
        assert "r.txt, line 2" in tierwheel("status", *asking("", line), exit_code=1).errors
    for name in ["absent.txt", ".", "file://[", "http://[", "http://"]:
        assert tierwheel("status", "-r", name, exit_code=1).errors.startswith("error: ")
    for flag, value in [("--glibc", "rhel8"), ("--python", " "), ("--python", "3." + "1" * 5000)]:
        assert flag in tierwheel("status", flag, value, exit_code=2).errors


def test_hiding_upstreams_files_is_a_gap_unless_the_name_alone_is_shared(index, public, tmp_path):
    made_from = public.marker_for(make_sdist(public.folder()))
    make_wheel(public.folder(), tag="cp312-cp312-manylinux_2_17_aarch64")
    make_sdist(public.folder("private"), "private")
    own_source = public.marker_for(make_sdist(tmp_path, "private", files={"secret": ""}))
    for name, marker in {"demo": made_from, "private": own_source}.items():
        wheel = make_wheel(tmp_path, name, tier="baseline", marker=marker)
        tierwheel("publish", wheel, "--no-overlay")

    [gap] = status()["gaps"]
    assert (gap["package"], gap["problem"]) == ("demo", "hides upstream")
    assert "aarch64" in gap["message"]
    tierwheel(*shlex.split(gap["command"])[1:])
    assert gaps() == []


def test_status_the_page_and_publish_give_one_account(index, public, tmp_path):
    old, new = (f"cp311-cp311-manylinux_2_{minor}_x86_64" for minor in (17, 28))
    stock = make_wheel(public.folder(), tag=new)
    _, avx2 = make_release(tmp_path / "dist", tiers=["baseline", "avx2"], tag=old)
    refusal = tierwheel("publish", "dist", "--overlay", exit_code=1).errors
    tierwheel("publish", "dist", "--overlay", "--allow-outranked")
    report, page = status(), visit(index.http, "project/demo/")

    [gap] = report["gaps"]
    assert gap["problem"] == "outranked"
    assert all(f"prefer {stock.name} to" in account for account in (refusal, gap["message"]))
    assert [h["file"] for h in report["hosts"] if h["tier"] == "avx2"] == [avx2.name, stock.name]
    for host in report["hosts"]:
        glibc = (2, int(host["platform"].split("_")[2]))
        cell = cells_for(page, (3, 11), "Linux x86-64, glibc", glibc)[host["tier"]]
        assert cell.a["href"] == f"#{host['file']}"
        assert ("outranks" in cell.text) == (host["gap"] == "outranked")
    assert texts(page, "#install .terminal code")[0].startswith("tierwheel install")


def test_where_no_rebuild_beats_stock_no_host_is_cut_off_to_close_the_gap(index, public, tmp_path):
    make_wheel(public.folder())
    tier = make_wheel(tmp_path, tier="baseline", tag="cp39-abi3-manylinux_2_17_x86_64")
    tierwheel("publish", tier, "--overlay", "--allow-outranked")
    assert gaps() == [("outranked", "tierwheel overlay demo --off")]

    for tag in (TAG, "cp312-cp312-win_amd64"):
        make_wheel(public.folder("wide"), "wide", tag=tag)
    tier = make_wheel(tmp_path, "wide", tier="baseline", tag="cp39-abi3-manylinux_2_17_x86_64")
    tierwheel("publish", tier, "--overlay", "--allow-outranked")
    assert gaps()[1:] == [("outranked", "tierwheel install wide==1.0")]
