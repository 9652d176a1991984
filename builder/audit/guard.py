"""Refuses a wheel whose code is above its tier, unless a waiver names the file and says why."""

import argparse
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from builder.audit.findings import Evidence, FileAudit, WheelAudit
from builder.audit.wheel import audit_files
from tierwheel.console import warn
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.tiers import Tier
from tierwheel.wheels.marker import AuditRecord, Verdict, Waiver

MAX_REASON_CHARACTERS = 500
MAX_FILES_SHOWN = 3


class AuditFailed(TierwheelError):
    """A wheel's code would crash a CPU of its tier."""


def add_waiver_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--waive",
        dest="waivers",
        metavar="FILE=REASON",
        type=parse_waiver,
        action="append",
        default=[],
        help="leave a file of the wheel (or a pattern) out of the verdict; may be repeated",
    )


def parse_waiver(typed: str) -> Waiver:
    file, _, reason = typed.partition("=")
    file, reason = file.strip().replace("\\", "/").removeprefix("./"), " ".join(reason.split())
    if not file or not 0 < len(reason) <= MAX_REASON_CHARACTERS:
        raise UsageError(
            f"a waiver names a file and gives a reason of up to {MAX_REASON_CHARACTERS} "
            "characters: --waive 'pkg/_fast.so=imported only after a CPU check'"
        )
    return Waiver(file, reason)


def require_passing_audit(wheel: Path, tier: Tier, waivers: Sequence[Waiver] = ()) -> AuditRecord:
    """What cannot be judged is not refused: its record says `not audited`."""
    refuse_violation(audit := audit_with_waivers(wheel, tier, waivers))
    return audit.record()


def audit_with_waivers(wheel: Path, tier: Tier, waivers: Sequence[Waiver]) -> WheelAudit:
    files = audit_files(wheel)
    for waiver in idle_waivers(waivers, files):
        warn(f"{wheel.name} has no binary {waiver.file!r}, so that waiver is not recorded")
    return WheelAudit(wheel.name, tier, files, waivers_by_file(waivers, files))


def idle_waivers(waivers: Sequence[Waiver], files: Sequence[FileAudit]) -> list[Waiver]:
    return [waiver for waiver in waivers if not waivers_by_file([waiver], files)]


def waivers_by_file(waivers: Sequence[Waiver], files: Sequence[FileAudit]) -> tuple[Waiver, ...]:
    """One for each binary that is named. A record never holds a pattern."""
    reasons = {f.file: w.reason for w in waivers for f in files if is_named(f.file, [w.file])}
    return tuple(Waiver(file, reason) for file, reason in sorted(reasons.items()))


def is_named(member: str, patterns: Sequence[str]) -> bool:
    """By its path in the wheel or by its base name, as it stands or as a pattern."""
    spellings = (member, member.rpartition("/")[2])
    return any(name == each or fnmatchcase(name, each) for name in spellings for each in patterns)


def refuse_violation(audit: WheelAudit) -> None:
    if audit.verdict != Verdict.VIOLATES:
        return
    worst = {each.file: each for each in reversed(audit.violations)}
    shown = sorted(worst.values(), key=audit.violations.index)[:MAX_FILES_SHOWN]
    more = f"; and {len(worst) - len(shown)} more files" if len(worst) > len(shown) else ""
    higher = f", or give the wheel the tier {audit.needs}" if audit.needs else ""
    waiver = shlex.quote(f"{shown[0].file}=REASON")
    raise AuditFailed(
        f"{audit.filename} violates {audit.tier}: {'; '.join(map(describe, shown))}{more}. "
        f"Rebuild that code for {audit.tier}{higher}. If it runs only after a CPU check, pass "
        f"--waive {waiver} to `tierwheel build` or `tierwheel adopt`"
    )


def describe(evidence: Evidence) -> str:
    place = f"`{evidence.instruction}` in {evidence.function}; " if evidence.instruction else ""
    return f"{evidence.file} needs {evidence.feature} ({place}{evidence.why})"
