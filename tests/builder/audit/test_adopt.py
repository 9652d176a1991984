"""`tierwheel adopt`, checked with the tools that will read what it writes."""

import sys
import zipfile
from pathlib import Path

import pytest

from tests.builder.audit.corpus import MODULE, V3, kernel, module
from tests.support.programs import TIERWHEEL, make_environment, program, refusal, run, tierwheel
from tests.support.wheels import TAG, make_wheel, sha256_of
from tierwheel.wheels.marker import AuditRecord, Verdict, Waiver
from tierwheel.wheels.reader import read_wheel

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def avx2_code(gcc):
    return {MODULE: gcc.library([module(), kernel("work", V3)]).read_bytes()}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def adopted(*args):
    path = Path(tierwheel("adopt", *args).stdout.strip())
    # `wheel unpack` checks every member against RECORD.
    run(sys.executable, "-m", "wheel", "unpack", "--dest", "unpacked", path)
    return read_wheel(path)


def test_a_wheel_gets_its_audited_tier_and_says_where_it_came_from(avx2_code):
    original = make_wheel("vendor", files=avx2_code)
    wheel = adopted(original)
    assert wheel.path == Path(f"dist/demo-1.0-3avx2-{TAG}.whl")
    assert (wheel.marker.source, wheel.marker.source_sha256) == (original.name, sha256_of(original))
    assert wheel.marker.audit == AuditRecord(Verdict.CLEAN, "avx2")


def test_a_higher_tier_is_taken_from_the_flag_or_a_bare_build_tag(avx2_code):
    assert adopted(make_wheel("a", files=avx2_code), "--tier", "v4").tier.name == "avx512"
    renamed = make_wheel("b", build="4avx512", files=avx2_code)
    assert adopted(renamed, "--rebuild", "2").name.build_tag == "4avx512_r02"


def test_a_violation_is_refused_and_nothing_is_written(avx2_code):
    message = refusal("adopt", make_wheel("vendor", files=avx2_code), "--tier", "baseline")
    assert f"violates baseline: {MODULE} needs avx" in message
    assert not Path("dist").exists()


def test_a_waiver_is_added_to_a_marker_that_keeps_its_provenance(avx2_code):
    fields = {"source": "demo-1.0.tar.gz", "compiler": "gcc 12", "flags": ["-march=x86-64"]}
    built = make_wheel("in", tier="baseline", build="1baseline_r03", marker=fields, files=avx2_code)
    wheel = adopted(built, "--waive", f"{MODULE}=checked first")
    assert wheel.name.filename == built.name
    assert wheel.marker.to_json().items() >= fields.items()
    assert wheel.marker.audit.waivers == (Waiver(MODULE, "checked first"),)
    assert adopted(wheel.path, "-o", "again").marker == wheel.marker


def test_a_comparison_with_stock_is_dropped_once_it_no_longer_holds():
    fields = {"stock": {"file": f"demo-1.0-{TAG}.whl", "lacks": []}}
    built = make_wheel("in", tier="baseline", marker=fields, requires=["needed"])
    assert adopted(built, "-o", "same").marker.stock
    assert not adopted(built, "--requires-from", make_wheel("donor")).marker.stock
    assert not adopted(built, "--name", "other").marker.stock


def test_what_cannot_be_audited_needs_a_stated_tier():
    original = make_wheel("vendor", files={MODULE: b"\x7fELF"})
    assert "Pass --tier" in refusal("adopt", original)
    assert adopted(original, "--tier", "avx2").marker.audit.verdict == "not audited"


@pytest.mark.parametrize("tag", ["py3-none-any", "cp311-cp311-manylinux2014_aarch64"])
def test_a_wheel_for_no_x86_64_is_baseline_alone(tag):
    original = make_wheel("vendor", tag=tag)
    assert adopted(original).tier.name == "baseline"
    assert "Leave out --tier" in refusal("adopt", original, "--tier", "avx2", exit_code=2)


def test_two_vendors_builds_publish_and_install_as_one_project(avx2_code, index):
    stock = make_wheel(
        "vendor",
        "demo-cpu",
        requires=["demo-cpu[a]; extra == 'all'", "six; extra == 'a'"],
        metadata="Provides-Extra: a\nProvides-Extra: all\nRequires-Python: >=3.9\n",
    )
    fast = make_wheel(
        "vendor",
        "Fast.Demo",
        requires=["vendor-runtime"],
        files=avx2_code | {"fast_demo-1.0.data/scripts/demo-tool": "#!/bin/sh\n"},
    )
    first = adopted(stock, "--name", "The_Demo")
    second = adopted(fast, "--name", "the-demo", "--requires-from", stock)
    assert (second.marker.original_name, second.marker.requires_from) == ("fast-demo", stock.name)
    assert second.metadata.requires_dist == ('six; extra == "a"', 'the-demo[a]; extra == "all"')
    index.upload(first.path, second.path)

    python = make_environment("env")
    install = ["pip", "install", "--python", python, "--index-url", index.view("avx2")]
    run(program("uv"), *install, "the-demo==1.0")
    assert run(python, "-c", "import fast_demo").returncode == 0
    assert Path("env/bin/demo-tool").exists()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_name_and_the_dependencies_change_in_the_metadata(newline):
    lines = ["Metadata-Version: 2.1", "NAME: demo", "Version: 1.0", "License: é", "  Name: demo"]
    lines += ["requires-dist: old", "", "Name: demo", "Requires-Dist: prose", ""]
    original = make_wheel("a", files={"demo-1.0.dist-info/METADATA": newline.join(lines)})
    donor = make_wheel("b", requires=["new"])
    wheel = adopted(original, "--name", "other", "--requires-from", donor)
    assert wheel.metadata.content.decode().splitlines() == [
        *("Metadata-Version: 2.1", "NAME: other", "Version: 1.0", "License: é", "  Name: demo"),
        *("Requires-Dist: new", "", "Name: demo", "Requires-Dist: prose"),
    ]


def test_another_wheel_of_the_same_name_is_never_overwritten():
    first, second = make_wheel("a", "one"), make_wheel("b", "two")
    path = adopted(first, "--name", "demo").path
    digest = sha256_of(path)
    assert sha256_of(adopted(first, "--name", "demo").path) == digest
    assert "exists, and differs" in refusal("adopt", second, "--name", "demo")
    assert (sha256_of(path), list(path.parent.iterdir())) == (digest, [path])


@pytest.mark.parametrize(
    ("options", "exit_code", "cause"),
    [
        (["--name", "../demo"], 2, "not a project's name"),
        (["--waive", "typo.so=why"], 2, "no binary 'typo.so'"),
        (["--rebuild", "100"], 2, "between 1 and 99"),
        (["--requires-from", "missing.whl"], 1, "no wheel at missing.whl"),
    ],
)
def test_bad_options_are_refused_by_their_cause(options, exit_code, cause):
    assert cause in refusal("adopt", make_wheel("vendor"), *options, exit_code=exit_code)


def test_memory_does_not_grow_with_the_wheel():
    wheel = make_wheel("vendor")
    with (
        zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("demo/weights.bin", "w") as member,
    ):
        for _ in range(200):
            member.write(bytes(1024**2))
    limit = f"--data={100 * 1024**2}"
    assert Path(run("prlimit", limit, *TIERWHEEL, "adopt", wheel).stdout.strip()).exists()
