"""`tierwheel audit` as users and scripts see it, and the guard that other commands call."""

import json
import sys
import zipfile

import pytest

from builder.audit.guard import AuditFailed, parse_waiver, require_passing_audit
from tests.builder.audit.corpus import MODULE, V3, dispatch, kernel, module
from tests.support.programs import refusal, run, tierwheel
from tests.support.wheels import make_wheel
from tierwheel.errors import UsageError
from tierwheel.tiers import BASELINE
from tierwheel.wheels import archive
from tierwheel.wheels.marker import AuditRecord, Verdict, Waiver

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def avx2_code(gcc):
    return {MODULE: gcc.library([module(), kernel("work", V3)]).read_bytes()}


def audited(*args):
    result = tierwheel("audit", "--json", *args, check=False)
    return result.returncode, json.loads(result.stdout)


def test_a_violation_is_shown_with_file_function_instruction_and_feature(tmp_path, avx2_code):
    wheel = make_wheel(tmp_path, files=avx2_code)
    exit_code, [found] = audited(wheel)
    assert exit_code == 1
    assert (found["file"], found["needs"], found["verdict"]) == (wheel.name, "avx2", "violates")
    [evidence] = [each for each in found["evidence"] if each["feature"] == "avx2"]
    assert (evidence["file"], evidence["function"]) == (MODULE, "work")
    assert evidence["instruction"].startswith("v")

    text = tierwheel("audit", wheel, check=False).stdout
    assert text.startswith(f"{wheel.name}: violates (tier baseline, needs avx2)\n")
    assert f"in work: {evidence['instruction']}" in text


def test_each_wheel_of_a_folder_is_judged_against_its_own_tier(tmp_path, avx2_code):
    for tier in ("avx2", "avx512"):
        make_wheel(tmp_path, tier=tier, files=avx2_code)
    exit_code, (avx2, avx512) = audited(tmp_path)
    assert exit_code == 0
    assert (avx2["tier"], avx2["verdict"], avx2["notes"]) == ("avx2", "clean", [])
    assert avx512["needs"] == "avx2"
    assert "the flags of avx512 changed nothing" in avx512["notes"][0]
    assert audited(tmp_path, "--tier", "V2")[0] == 1


def test_a_recorded_waiver_holds_for_its_own_tier_alone(tmp_path, avx2_code):
    record = {"verdict": "clean", "waivers": [{"file": MODULE, "reason": "checked first"}]}
    wheel = make_wheel(tmp_path, tier="sse4", marker={"audit": record}, files=avx2_code)
    exit_code, [found] = audited(wheel)
    assert (exit_code, found["verdict"], found["waivers"]) == (0, "clean", record["waivers"])
    assert found["binaries"][0]["verdict"] == "violates"
    assert audited(wheel, "--tier", "baseline")[0] == 1


def test_what_dispatches_only_for_lack_of_evidence_is_listed_as_unproven(gcc, tmp_path):
    ways = {"demo/traced.so": "BUILTIN", "demo/untraced.so": "PASSED"}
    files = {
        name: gcc.library([module(), *dispatch(way)]).read_bytes() for name, way in ways.items()
    }
    wheel = make_wheel(tmp_path, files=files)
    exit_code, [found] = audited(wheel)
    assert (exit_code, found["verdict"], found["unproven"]) == (0, "dispatches", ["avx", "avx2"])
    assert [each["unproven"] for each in found["binaries"]] == [[], ["avx", "avx2"]]
    assert tierwheel("audit", wheel).stdout.count("unproven") == 1


def test_a_pure_wheel_is_clean(tmp_path):
    exit_code, [found] = audited(make_wheel(tmp_path, tag="py3-none-any"))
    assert (exit_code, found["verdict"], found["needs"]) == (0, "clean", "baseline")


def test_with_no_decoder_nothing_is_called_clean(tmp_path, avx2_code):
    script = (
        "import sys; sys.modules['iced_x86'] = None; "
        "from tierwheel.cli import main; sys.exit(main())"
    )
    wheel = make_wheel(tmp_path, tier="avx2", files=avx2_code)
    result = run(sys.executable, "-c", script, "audit", wheel, check=False)
    assert result.returncode == 1
    assert "not audited" in result.stdout
    assert "iced-x86 is missing" in result.stdout


def test_a_members_name_cannot_forge_a_line(tmp_path, avx2_code):
    wheel = make_wheel(tmp_path, files={"a\nb.whl: clean\x1b[2J": avx2_code[MODULE]})
    lines = tierwheel("audit", wheel, check=False).stdout.splitlines()
    assert all(line.startswith("  ") and "\x1b" not in line for line in lines[1:])


def test_bad_wheels_are_refused_and_the_others_still_judged(tmp_path):
    good = make_wheel(tmp_path, "good")
    cut = make_wheel(tmp_path, "cut")
    cut.write_bytes(cut.read_bytes()[:-30])
    result = tierwheel("audit", cut, good, check=False)
    assert (result.returncode, result.stdout.split()[:2]) == (1, [f"{good.name}:", "clean"])
    assert f"error: {cut.name} is damaged" in result.stderr

    leaving = make_wheel(tmp_path, files={"../outside.so": b"\x7fELF"})
    assert "leaves it" in refusal("audit", leaving)
    assert "no wheel at" in refusal("audit", tmp_path / "missing.whl")
    assert "no tier" in refusal("audit", good, "--tier", "avx3", exit_code=2)


def test_a_wheel_that_unpacks_beyond_the_limit_is_refused_unread(tmp_path):
    wheel = make_wheel(tmp_path)
    with zipfile.ZipFile(wheel, "a") as opened:
        opened.writestr(MODULE, b"\x7fELF")
        opened.getinfo(MODULE).file_size = archive.MAX_UNPACKED_BYTES + 1
    assert "unpacks beyond the limit" in refusal("audit", wheel)


def test_the_guard_refuses_with_evidence_and_the_ways_out(tmp_path, avx2_code):
    with pytest.raises(AuditFailed) as refused:
        require_passing_audit(make_wheel(tmp_path, files=avx2_code), BASELINE)
    for part in (f"{MODULE} needs avx", "in work", "the tier avx2", f"--waive {MODULE}=REASON"):
        assert part in str(refused.value)


@pytest.mark.parametrize("typed", [MODULE, "native.so", "demo/*.so", "./demo\\native.so "])
def test_a_waiver_is_recorded_by_the_files_exact_name(tmp_path, avx2_code, typed):
    wheel = make_wheel(tmp_path, files=avx2_code)
    record = require_passing_audit(wheel, BASELINE, [parse_waiver(f"{typed}= a=b\n c")])
    assert record == AuditRecord(Verdict.CLEAN, "baseline", (Waiver(MODULE, "a=b c"),))


def test_a_waiver_covers_no_other_file(tmp_path, avx2_code):
    wheel = make_wheel(tmp_path, files=avx2_code | {"demo/second.so": avx2_code[MODULE]})
    with pytest.raises(AuditFailed, match=r"demo/second\.so needs"):
        require_passing_audit(wheel, BASELINE, [Waiver(MODULE, "checked first")])


@pytest.mark.parametrize("typed", ["a.so", "a.so=", "a.so= ", "=why", "a.so=" + "x" * 501])
def test_a_waiver_needs_a_file_and_a_reason(typed):
    with pytest.raises(UsageError, match="names a file and gives a reason"):
        parse_waiver(typed)
