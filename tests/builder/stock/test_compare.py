"""`tierwheel compare`, on wheels whose differences are known."""

import json

import pytest

from tests.support.programs import program, refusal, run, tierwheel
from tests.support.wheels import make_sdist, make_wheel

pytestmark = pytest.mark.slow

MODULE = "demo/_fast.cpython-311-x86_64-linux-gnu.so"


def lacks(tmp_path, ours, theirs):
    wheel = make_wheel(tmp_path / "ours", tier="avx2", **ours)
    stock = make_wheel(tmp_path / "theirs", **theirs)
    result = tierwheel("compare", wheel, "--stock", stock, "--json", check=False)
    found = [f"{lack['kind']} {lack['name']}" for lack in json.loads(result.stdout)["lacks"]]
    assert result.returncode == bool(found)
    return found


def test_each_kind_of_missing_part_is_named_modules_first(tmp_path):
    files = dict.fromkeys([MODULE, "demo/lib/libopened.so.2", "demo/table.csv", "demo/io.py"], "")
    files["demo-1.0.dist-info/entry_points.txt"] = "[console_scripts]\r\nDemo = demo:main\r\n"
    files["demo-1.0.data/scripts/tool"] = ""
    theirs = {"files": files, "requires": ["numpy", "rich; extra == 'cli'"]}
    theirs["metadata"] = "Provides-Extra: cli\n"
    # Python code in the place of a compiled module is the slow fallback.
    assert lacks(tmp_path, {"files": {"demo/_fast.py": ""}}, theirs) == [
        "compiled module demo._fast",
        "compiled module demo.lib.libopened",
        "module demo.io",
        "data file demo/table.csv",
        "data file scripts/tool",
        "dependency numpy",
        "dependency rich (for the extra cli)",
        "entry point Demo (console_scripts)",
        "extra cli",
    ]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (MODULE, "demo/_fast.abi3.so"),
        ("demo/_fast.pyd", "demo/_fast.cp311-win_amd64.pyd"),
        ("demo/libcore-1a2b3c4d.so.3", "demo/libcore-99ffee00.so.3.1.2"),
        ("demo/libcore.2.dylib", "demo/libcore.2.1.dylib"),
        ("demo/data.txt", "Demo-1.0.data/platlib/demo/data.txt"),
        ("unrelated", "demo.libs/libjpeg-6dc8d115.so.62.4.0"),
        ("unrelated", "demo/.dylibs/libjpeg.62.dylib"),
        ("unrelated", "demo-1.0.dist-info/sboms/auditwheel.cdx.json"),
        ("unrelated", "demo/__pycache__/io.cpython-311.pyc"),
    ],
)
def test_what_rightly_differs_is_not_missing(tmp_path, ours, theirs):
    assert lacks(tmp_path, {"files": {ours: ""}}, {"files": {theirs: ""}}) == []


def test_a_dependency_may_be_spelled_otherwise(tmp_path):
    ours, theirs = ["Num_Py >=1 ; python_version<'4'"], ['num-py>=1.0; python_version < "4.0"']
    assert lacks(tmp_path, {"requires": ours}, {"requires": theirs}) == []


def test_a_library_that_stock_links_to_may_now_be_linked_statically(tmp_path):
    (tmp_path / "empty.c").write_text("int nothing;\n")
    shared = [program("gcc"), "-shared", "empty.c", "-o"]
    run(*shared, "libhelp.so.1", "-Wl,-soname,libhelp.so.1", cwd=tmp_path)
    run(*shared, "module.so", "-Wl,--no-as-needed", "libhelp.so.1", cwd=tmp_path)
    library, module = ((tmp_path / name).read_bytes() for name in ("libhelp.so.1", "module.so"))
    theirs = {MODULE: module, "demo/libhelp.so.1": library, "demo/libopened.so": library}
    found = lacks(tmp_path, {"files": {MODULE: ""}}, {"files": theirs})
    assert found == ["compiled module demo.libopened"]


def test_the_public_wheel_is_used_only_beside_the_same_sdist(public, tmp_path):
    sdist = make_sdist(public.folder())
    wheel = make_wheel(tmp_path, tier="avx2", marker=public.marker_for(sdist))
    assert "has no stock wheel" in tierwheel("compare", wheel).stdout

    make_wheel(public.folder(), tag="cp311-cp311-win_amd64", files={"demo/windows.py": ""})
    make_wheel(public.folder(), files={MODULE: ""})
    result = tierwheel("compare", wheel, check=False)
    assert result.returncode == 1
    assert result.stdout.splitlines()[1:] == ["  the compiled module demo._fast"]

    make_sdist(public.folder(), files={"stranger.py": ""})
    assert "did not give the sdist" in refusal("compare", wheel)
    assert "came from no sdist" in refusal("compare", make_wheel(tmp_path, tier="baseline"))
    assert "demo._fast" in tierwheel("compare", wheel, "--stock", "demo==1.0", check=False).stdout
