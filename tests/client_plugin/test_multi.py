"""The client and the multi wheel."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from client_plugin.environment.installed import Installed
from client_plugin.replacing.rules import judge
from tests.client_plugin.environments import drives_installers
from tests.support.cpus import emulator, host_tier, needs_tier
from tests.support.multi import make_multi
from tests.support.programs import TIERWHEEL, run, tierwheel
from tests.support.wheels import TAG, make_release, make_wheel
from tierwheel.ranking import Host, ListedFile
from tierwheel.tiers import BASELINE, TIERS
from tierwheel.wheels.marker import Marker
from tierwheel.wheels.name import WheelName

pytestmark = drives_installers

STOCK = WheelName.parse(f"demo-1.0-{TAG}.whl")
some_tiers = st.sets(st.sampled_from(TIERS[1:]))


@given(some_tiers, some_tiers, st.sampled_from(TIERS), st.sampled_from([None, *TIERS]))
def test_it_gives_way_only_to_a_tier_above_the_one_that_the_loader_takes(
    held, offered, tier, loader
):
    contains, name = (BASELINE, *held), STOCK.as_multi()
    package = Installed(
        "demo", "1.0", Path(), name.tags, name.claim, Marker(BASELINE, contains=contains)
    )
    offers = [ListedFile(STOCK.with_tier(each, 2)) for each in (BASELINE, *offered)]
    offers.append(ListedFile(name, contains=contains))
    finding = judge(package, offers, Host(tier, list(name.tags)), loader=loader)
    loaded = max(
        t.height for t in contains if t.height <= min(tier.height, (loader or tier).height)
    )
    best = max(t.height for t in (BASELINE, *offered) if t.height <= tier.height)
    assert (finding and finding.replacement.tier.height) == (best if best > loaded else None)


def findings(environment, tier):
    printed = environment.tierwheel("check", "--json", "--tier", tier, check=False).stdout
    return [(f["problem"], f["replacement"].split("-")[2]) for f in json.loads(printed)["findings"]]


def test_it_is_installed_on_request_and_kept_until_it_is_yanked_or_rebuilt(
    with_pip_or_uv, stocked, tmp_path
):
    environment, name = with_pip_or_uv, f"many{len(with_pip_or_uv.variables)}"
    parts = make_release(tmp_path, name)
    stocked.upload(*parts, make_multi(parts))
    assert environment.install("avx2", name).stdout.endswith(f"{name} 1.0: avx2\n")
    result = environment.tierwheel("install", "--multi", name, "demo", env={"TIERWHEEL_TIER": "v3"})
    assert f"{name} 1.0: multi (was avx2)" in result.stdout
    assert "warning: demo 1.0" in result.stderr
    assert (environment.tier_of(name), environment.tier_of("demo")) == ("multi", "baseline")
    environment.put(make_wheel(tmp_path, "demo", "9.0"))
    assert findings(environment, "baseline") == findings(environment, "avx512") == []

    stocked.http.post(f"api/v1/projects/{name}/releases/1.0/yank", json={"tier": "avx2"})
    assert findings(environment, "avx2") == [("yanked", "1baseline")]
    parts[1] = make_wheel(tmp_path, name, tier="avx2", build="3avx2_r02")
    stocked.upload(parts[1], make_multi(parts, build="1multi_r02"))
    assert findings(environment, "avx512") == [("yanked", "1multi_r02")]
    environment.tierwheel("check", "--fix", "--tier", "avx2")
    assert (environment.tier_of(name), findings(environment, "avx2")) == ("multi", [])


@needs_tier("avx2")
def test_it_counts_as_the_tier_that_is_really_loaded(with_uv, stocked, tmp_path):
    parts = make_release(tmp_path, "loaded", tiers=["baseline", "avx2"])
    library = "loaded/glibc-hwcaps/x86-64-v3/libloaded.multi.so"
    stocked.upload(*parts, multi := make_multi(parts, files={library: ""}))
    with_uv.put(multi)
    assert findings(with_uv, "avx2") == []

    # The real loader, told to search as one before glibc 2.33 does.
    python = with_uv.python.with_name("old-python")
    loader = "/lib64/ld-linux-x86-64.so.2 --glibc-hwcaps-mask none"
    python.write_text(f'#!/bin/sh\nexec {loader} {with_uv.python} "$@"\n')
    python.chmod(0o755)
    assert findings(replace(with_uv, python=python), "avx2") == [("better", "3avx2")]

    (with_uv.site / library).unlink()
    assert findings(with_uv, "avx2") == [("better", "3avx2")]


def test_a_tier_cannot_be_asked_for_with_it(with_uv):
    message = with_uv.refusal("install", "--multi", "--tier", "avx2", "demo", exit_code=2)
    assert "--tier" in message


@pytest.mark.parametrize("tier", ["baseline", "sse4"])
def test_doctor_says_what_the_loader_of_an_older_cpu_takes(tier):
    printed = run(*emulator(tier), *TIERWHEEL, "doctor", "--json").stdout
    assert json.loads(printed)["loader_tier"] == tier


@needs_tier("avx2")
def test_doctor_says_which_of_a_wheel_s_tiers_the_loader_takes(tmp_path):
    def loader_tier(*arguments, env=None):
        return json.loads(tierwheel("doctor", "--json", *arguments, env=env).stdout)["loader_tier"]

    assert loader_tier("--tier", "v1") == host_tier()
    multi = make_multi(make_release(tmp_path, tiers=["baseline", "avx2"]))
    assert loader_tier(multi) == "avx2"
    assert loader_tier(multi, env={"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2"}) == "baseline"
