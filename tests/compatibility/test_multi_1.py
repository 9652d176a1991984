"""The first multi wheels, and their stores and recipes, must keep working."""

import shutil
from pathlib import Path

from builder.inputs.recipes.loader import load_recipe
from builder.inputs.recipes.targets import Target
from tests.support.programs import needs_x86_64, tierwheel
from tests.support.servers import start_index

STORED = Path(__file__).with_name("multi_1")


@needs_x86_64
def test_a_stored_multi_wheel_is_listed_passes_the_audit_and_follows_its_tier(tmp_path):
    store = shutil.copytree(STORED / "store", tmp_path / "store")
    with start_index(store) as index:
        assert 'data-contains="baseline avx2"' in index.http.get("simple/demo/").text
        multi = index.http.get("api/v1/projects/demo").json()["files"][1]
        (tmp_path / multi["filename"]).write_bytes(index.http.get(multi["path"]).content)
        index.http.post("api/v1/projects/demo/releases/1.0/yank", json={"tier": "avx2"})
        assert "1multi" not in index.http.get("simple/demo/").text
    assert "-1multi-" in multi["filename"]
    assert ": clean" in tierwheel("audit", tmp_path / multi["filename"]).stdout


def test_a_recipe_s_keys_keep_their_meaning():
    (package,) = load_recipe(STORED / "tierwheel.toml")
    settings = package.settings(Target("linux", "x86_64"))
    assert (settings.multi, settings.keep_baseline) == (True, ("libplugin*.so",))
    assert settings.allow_move == ("demo/libdemo.so",)
