"""`optimize` on a package that was installed from its stock wheel."""

import json
import tomllib
from pathlib import Path

import pytest

from builder.optimizing.machine_code import rebuilt_code
from tests.builder.building.test_modules import changed_in
from tests.builder.optimizing.conftest import SOURCE
from tests.builder.optimizing.test_optimize import ARITHMETIC, optimize
from tests.builder.optimizing.test_profiling import dry_run
from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.cpus import needs_tier
from tests.support.programs import tierwheel

pytestmark = [pytest.mark.slow, needs_linux_x86_64, needs_tier("avx2")]


def test_the_hot_module_alone_is_rebuilt_and_a_liberty_is_offered_before_it_is_taken(application):
    cold = "${CC:-cc} -O2 -fPIC -shared work.c -o libcold.so"
    project = application.project("sums", cold, SOURCE.read_text() + ARITHMETIC)
    stock = application.publish(project, with_wheel=True)
    application.install("sums")
    application.write(
        "s = load('sums'); s.burn(20), load('cold')\n"
        "print(json.dumps({'seconds': 3 - 2 * s.is_relaxed(), 'result': 7}))",
        pause=0,
    )
    report = json.loads(optimize("--json").stdout)
    [package] = report["packages"]
    assert (report["speedup"], package["outcome"]) == (1, "no gain")
    assert package["would_gain"] == [{"with": "--math relaxed", "speedup": 3}]
    assert "--math relaxed" in Path("optimized/report.html").read_text()
    assert not Path("optimized/dist").exists()

    offered = package["would_gain"][0]["with"].split()
    assert json.loads(optimize("--json", *offered).stdout)["speedup"] == 3
    [entry] = tomllib.loads(Path("optimized/tierwheel.toml").read_text())["package"]
    assert (entry["modules"], entry["math"], entry["multi"]) == (["libsums.so"], "relaxed", True)
    [wheel] = Path("optimized/dist").glob("*-3avx2-*.whl")
    assert changed_in(wheel, stock) == rebuilt_code(wheel).keys() == {"libsums.so"}
    tierwheel("build", "optimized", "--tier", "avx2", "--no-cache")
    assert Path("dist", wheel.name).read_bytes() == wheel.read_bytes()


def test_time_in_a_library_that_the_sdist_does_not_build_starts_no_build(application):
    names = [f"codec_step{number}" for number in range(30)]
    library = SOURCE.read_text().replace("void burn", "void codec_burn")
    library += "".join(f"void {name}(void) {{}}\n" for name in names)
    (application.folder / "codec.c").write_text(library)
    caller = "".join(f"void {name}(void);\n" for name in names)
    caller += "void codec_burn(int); void burn(int n) { codec_burn(n); }"
    caller += (
        SOURCE.read_text()
        .replace("void burn", "void own_burn")
        .replace("is_for_a", "own")
        .replace("#include", "\n#include")
    )
    static = application.project("static", source=caller)
    script = (static / "build.sh").read_text()
    (static / "build.sh").write_text(
        script.replace("work.c", f"work.c {application.folder}/codec.c")
    )
    copied = "${CC:-cc} -O2 -fPIC -shared work.c -o libgeo-0123abcd.so"
    for project in (static, application.project("bundles", copied)):
        application.publish(project, with_wheel=True)
    application.install("static", "bundles")
    application.write("load('static').burn(150), load('geo-0123abcd').burn(150)")
    found = dry_run()
    assert [found[name]["outcome"] for name in ("static", "bundles")] == ["skipped"] * 2
    assert "codec*" in found["static"]["modules"][0]["why_not"]
    assert "libgeo" in found["bundles"]["modules"][0]["why_not"]

    application.write("load('static').own_burn(300)")
    assert dry_run()["static"]["outcome"] == "skipped"


def test_the_import_of_a_library_and_pythons_shutdown_are_no_part_of_the_shares(application):
    application.install(*map(application.project, ["starts", "works"]))
    [module] = (application.folder / ".venv").rglob("starts_data.py")
    module.write_text(
        "from libraries import load\nload('starts').burn(300)\n"
        "class Last:\n    def __del__(self, burn=load('starts').burn): burn(300)\nlast = Last()"
    )
    (application.folder / "own.py").write_text(
        "from libraries import load\nload('works').burn(300)"
    )
    application.write("import starts_data, own")
    found = dry_run()
    assert found["starts"]["share"] == 0
    assert found["works"]["share"] > 0.8


def test_a_build_that_cannot_fit_the_budget_is_not_begun(application):
    huge = SOURCE.read_text() + '__asm__(".text; .fill 30000000, 1, 0x90");'
    application.publish(application.project("huge", source=huge), with_wheel=True)
    application.install("huge")
    application.write("load('huge').burn(100)")
    result = optimize("--budget", "30s", "--json", check=False)
    assert (result.returncode, json.loads(result.stdout)["packages"][0]["outcome"]) == (
        1,
        "skipped",
    )
    assert not Path("cache/surveys").exists()
    assert "--budget" in result.stderr.splitlines()[-1]
