"""What an earlier release stored must open, whole, in every later one."""

import json
import shutil
from pathlib import Path

from builder.inputs.recipes.loader import load_recipe
from builder.inputs.recipes.targets import Target
from tests.support.programs import tierwheel
from tests.support.s3 import free_ports
from tests.support.servers import start_index
from tests.support.wheels import make_wheel
from tierwheel.tiers import TIER_BY_NAME
from tierwheel.wheels.reader import read_wheel

STORED = Path(__file__).with_name("format_1")
ADMIN, REVOKED = ("tw_" + digit * 64 for digit in "01")


def test_a_store_serves_all_that_it_held_and_takes_more(tmp_path):
    store = shutil.copytree(STORED / "store", tmp_path / "store")
    assert json.loads(tierwheel("store", "verify", "--json", "--store", store).stdout)["blobs"] == 8
    stopped_upstream = f"http://127.0.0.1:{free_ports(1)[0]}/"
    with start_index(store, "--upstream", stopped_upstream, token=ADMIN) as index:
        assert index.http.get("simple/", auth=("", REVOKED)).status_code == 401
        assert "library-1.0" in index.http.get("simple/library/").text
        index.upload(make_wheel(tmp_path, version="2.0"))
        release = index.http.get("api/v1/projects/demo/releases/1.0").json()
        avx2 = release["files"][1]
        (tmp_path / avx2["filename"]).write_bytes(index.http.get(avx2["path"]).content)

    assert [(file["tier"], file["yank_reason"], file["deleted"]) for file in release["files"]] == [
        ("baseline", None, False),
        ("avx2", None, False),
        ("avx512", "wrong sums", False),
        ("baseline", None, True),
    ]
    actions = [change["action"] for change in release["history"]]
    assert actions == ["publish", "yank", "delete", "overlay-off"]
    assert release["results"][0]["builds"][1]["comparisons"][0]["speedup"] == 2
    marker = read_wheel(tmp_path / avx2["filename"], checksums=True).marker
    assert (marker.tier.name, marker.audit.waivers[0].file) == ("avx2", "demo/_fast.so")


def test_a_recipe_with_every_key_keeps_its_meaning():
    (package,) = load_recipe(STORED / "tierwheel.toml")
    settings = package.settings(Target("linux", "x86_64"), TIER_BY_NAME["avx2"])
    assert (package.name, package.subdirectory) == ("demo", "python")
    assert settings.flags == ("-O3", "-funroll-loops")
    assert settings.platform_tag == "manylinux_2_28_x86_64"
