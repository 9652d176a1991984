import contextlib
import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.inputs.recipes.loader import InvalidRecipe, load_recipe, packages_for
from builder.inputs.recipes.placeholders import fill_command
from builder.inputs.recipes.targets import Target
from builder.inputs.sources.locations import Folder
from tierwheel.tiers import TIER_BY_NAME

LINUX, WINDOWS = Target("linux"), Target("windows")
AVX2 = TIER_BY_NAME["avx2"]
RECIPE = """
flags = ["-g0"]
env = { SHARED = "1", LEVEL = "top" }

[[package]]
source = "annoy==1.17.3"
tiers = ["baseline", "avx2"]
python = ["3.12"]
test = "python -c 'import annoy'"
bench = "python bench.py"
config-settings = { cmake.build-type = "Release", verbose = true }

[[package.override]]
tier = "avx2"
platform = ["linux", "macos-arm64"]
flags = ["-funroll-loops"]
env = { LEVEL = "override" }
test = "python smoke.py"
"""


@pytest.fixture
def load(tmp_path):
    def load(text, name="tierwheel.toml", **options):
        (tmp_path / name).write_text(text, **options)
        return load_recipe(tmp_path / name)

    return load


def test_an_override_extends_lists_and_tables_and_replaces_the_rest(load):
    (package,) = load(RECIPE)
    settings = package.settings(LINUX, AVX2)
    assert package.name == "annoy"
    assert settings.flags == ("-g0", "-funroll-loops")
    assert settings.env == {"SHARED": "1", "LEVEL": "override"}
    assert (settings.test, settings.bench) == ("python smoke.py", "python bench.py")
    assert settings.config_settings == {"cmake.build-type": "Release", "verbose": "true"}


@pytest.mark.parametrize(
    ("target", "tier", "applies"),
    [
        (Target("linux", "aarch64"), "avx2", True),
        (Target("macos", "aarch64"), "avx2", True),
        (Target("macos"), "avx2", False),
        (WINDOWS, "avx2", False),
        (LINUX, "avx512", False),
    ],
)
def test_an_override_needs_both_its_tier_and_its_platform(load, target, tier, applies):
    (package,) = load(RECIPE)
    assert ("-funroll-loops" in package.settings(target, TIER_BY_NAME[tier]).flags) == applies


def test_a_byte_order_mark_crlf_and_other_spellings_change_nothing(load):
    typed = RECIPE.replace("config-settings", "Config_Settings").replace('"3.12"', '"cp312"')
    typed = typed.replace('["baseline", "avx2"]', '"X86-64-V3, baseline"').replace(
        '"linux"', '"Linux"'
    )
    assert load(typed, encoding="utf-8-sig", newline="\r\n") == load(RECIPE)


def test_a_tool_table_with_no_package_describes_its_own_project(load, tmp_path):
    load('[project]\nname = "mine"\n[tool.tierwheel]\ntiers = ["avx2"]', "pyproject.toml")
    (package,) = packages_for(None)
    assert (package.name, package.source) == ("mine", Folder(tmp_path))
    assert package.settings(LINUX).tiers == (AVX2,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[[package]]\nname = "a"\npaches = []',
            "package a: unknown key 'paches'. Did you mean 'patches'",
        ),
        ('[[packages]]\nsource = "a"', "Did you mean 'package'"),
        ('tier = "avx2"', "Did you mean 'tiers'"),
        ("python = [3.10]", "'python' must be a list of texts in quotes"),
        ("tiers = []", "'tiers' is empty"),
        ('tiers = ["avx3"]', "in 'tiers', there is no tier 'avx3'"),
        ('env = ["A=1"]', "'env' must be a table"),
        ("env = { A = true }", "'env' must give A as text"),
        ("bench = 1", "'bench' must be text"),
        ('steps = ["make {gcc_flag}"]', "Did you mean {gcc_flags}"),
        ('wheel = "../*.whl"', "inside the source"),
        ('waivers = { "a.so" = "" }', "must give each file a reason"),
        ('requires = ["--pre"]', "not a requirement"),
        ('platform-tag = "any"', "must be one tag"),
        ('source = "a"\nref = "v1"', "'ref' needs a git URL"),
        ('source = "./missing"', "there is no folder or sdist './missing'"),
        ('source = "a"\n[[package]]\nsource = "b"', "'source' belongs under a [[package]]"),
        ('[[package]]\nsource = "a==1"\n[[package]]\nsource = "A==2"', "listed twice"),
        ('[[override]]\nflags = ["-g"]', "override 1: say where it applies"),
        ('[[override]]\nplatform = "solaris"', "there is no platform 'solaris'"),
        ('[[override]]\ntier = "avx2"\nplatform-tag = "win_amd64"', "cannot differ by tier"),
        ("tiers = [", "is not TOML"),
    ],
)
def test_a_fault_names_the_file_the_key_and_the_way_out(load, tmp_path, text, message):
    with pytest.raises(InvalidRecipe) as refused:
        load(text)
    assert str(refused.value).startswith(str(tmp_path / "tierwheel.toml"))
    assert message in str(refused.value)


KEYS = (
    "name version source ref subdirectory tiers python patches requires env config-settings flags"
)
KEYS += " steps wheel platform-tag repair-exclude waivers test test-requires bench override package"
TEXTS = st.text("a3.~/@:{}'\\ \0", max_size=6).map(json.dumps)
VALUES = st.recursive(
    TEXTS | st.sampled_from(["1", "3.1", "true", "2020-01-01", '"' + "a" * 300 + '"']),
    lambda inner: inner.map("[{}]".format) | inner.map("{{ a = {} }}".format),
    max_leaves=3,
)


@given(key=st.sampled_from(KEYS.split()), value=VALUES)
def test_any_value_is_either_usable_or_refused(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text(f"{key} = {value}")
    with contextlib.suppress(InvalidRecipe):
        for package in load_recipe(path):
            assert package.settings(LINUX, AVX2).tiers


@given(st.lists(st.text(st.characters(exclude_characters="\0")), max_size=4))
def test_a_placeholders_words_reach_the_command_unchanged(words):
    command = fill_command("cc {gcc_flags} '${tier}' {{tier}}", {"gcc_flags": words}, LINUX)
    assert shlex.split(command) == ["cc", *words, "${tier}", "{tier}"]


def test_cmd_sees_no_operator_in_a_placeholder():
    values = {"recipe": [r"C:\R&D"], "python": [r"C:\My Env\python"], "tier": ["avx2"]}
    command = fill_command("{python} {recipe} {tier}", values, WINDOWS)
    assert command == r'"C:\My Env\python" "C:\R&D" avx2'
