"""`tierwheel audit`: say which tier each wheel's machine code needs."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from builder.audit.findings import WheelAudit
from builder.audit.wheel import audit_wheel
from tierwheel.console import CommandParser, print_json, printable, progress
from tierwheel.errors import TierwheelError
from tierwheel.tiers import parse_tier
from tierwheel.wheels.marker import Verdict

MAX_EVIDENCE_SHOWN = 10


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel audit",
        "Decode every binary in each wheel, and compare what it needs with the wheel's tier.\n"
        "Nothing is executed. Exits with 1 unless every verdict is `clean` or `dispatches`.",
        example="tierwheel audit dist/*.whl\ntierwheel audit vendor.whl --tier avx2 --json",
    )
    parser.add_argument(
        "wheels", metavar="WHEEL", nargs="+", type=Path, help="a wheel, or a folder of wheels"
    )
    parser.add_argument(
        "--tier", type=parse_tier, help="judge against this tier (default: the wheel's own)"
    )
    parser.add_json_flag()
    args = parser.parse_intermixed_args(argv)

    audits, refusals = [], []
    for path in _wheels_in(args.wheels):
        progress(f"auditing {path.name}")
        try:
            audits.append(audit_wheel(path, args.tier))
        except TierwheelError as refusal:
            refusals.append(str(refusal))
        else:
            if not args.json:
                print("\n".join(map(_one_line, _as_lines(audits[-1]))), flush=True)
    if args.json and audits:
        print_json(list(map(_as_json, audits)))
    if refusals:
        raise TierwheelError("\nerror: ".join(refusals))
    return 0 if all(audit.record().passed for audit in audits) else 1


def _wheels_in(paths: list[Path]) -> list[Path]:
    wheels = []
    for path in paths:
        found = sorted(path.glob("*.whl")) if path.is_dir() else [path]
        if not found or not path.exists():
            raise TierwheelError(f"there is no wheel at {path}. Check the path")
        wheels += found
    return wheels


def _as_lines(audit: WheelAudit) -> list[str]:
    if audit.needs:
        needs = f"needs {audit.needs}"
    else:
        needs = "needs more than any tier" if audit.is_beyond_every_tier else "needs unknown"
    lines = [f"{audit.filename}: {audit.verdict} (tier {audit.tier}, {needs})"]
    for each in audit.violations[:MAX_EVIDENCE_SHOWN]:
        lines.append(f"  {each.file} needs {each.feature}: {each.why}")
        if each.instruction:
            lines.append(f"    {each.address:#x} in {each.function}: {each.instruction}")
    if (hidden := len(audit.violations) - MAX_EVIDENCE_SHOWN) > 0:
        lines.append(f"  and {hidden} more, which --json lists")
    if audit.verdict == Verdict.DISPATCHES:
        for file in audit.judged:
            if features := file.dispatched(audit.tier):
                lines.append(f"  {file.file} chooses at run time: {' '.join(features)}")
            if features := file.unproven(audit.tier):
                lines.append(f"    unproven, since no check was traced: {' '.join(features)}")
    lines += [f"  waived: {waiver.file}: {waiver.reason}" for waiver in audit.waivers]
    return lines + [f"  note: {note}" for note in audit.notes]


def _one_line(text: str) -> str:
    """Names come from the wheel, and must not be able to add a line of their own."""
    return printable(text.replace("\n", " "))


def _as_json(audit: WheelAudit) -> dict[str, Any]:
    return {
        "file": audit.filename,
        "tier": audit.tier.name,
        **audit.record().to_json(),
        "evidence": list(map(asdict, audit.violations)),
        "unproven": audit.unproven,
        "notes": audit.notes,
        "binaries": [
            {
                "file": file.file,
                "needs": file.needs.name if file.needs else None,
                "verdict": file.verdict(audit.tier).value,
                "dispatched": file.dispatched(audit.tier),
                "unproven": file.unproven(audit.tier),
            }
            for file in audit.files
        ],
    }
