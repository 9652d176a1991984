"""Multi wheels with their copies in NAME.tiers, and builds of single modules, must keep working."""

from pathlib import Path

from builder.inputs.recipes.loader import load_recipe
from builder.inputs.recipes.targets import Target
from tests.support.programs import needs_x86_64, tierwheel
from tierwheel.wheels.reader import read_wheel

STORED = Path(__file__).with_name("multi_2")


@needs_x86_64
def test_a_stored_multi_wheel_passes_the_audit_and_names_what_was_rebuilt():
    [wheel] = STORED.glob("*.whl")
    tierwheel("audit", wheel)
    marker = read_wheel(wheel).marker
    assert list(map(str, marker.contains)) == ["baseline", "avx2", "avx512"]
    assert (marker.rebuilt, marker.math, len(marker.stock.sha256)) == (("probe.so",), "strict", 64)


def test_a_recipe_s_keys_keep_their_meaning():
    (package,) = load_recipe(STORED / "tierwheel.toml")
    settings = package.settings(Target("linux", "x86_64"))
    assert (settings.modules, settings.math, settings.gcc) == (("probe.*",), "relaxed", "12")
    assert (settings.assume_no_overflow, settings.package_tests) == (True, ("--pyargs", "probe"))
