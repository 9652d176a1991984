"""Audits public wheels, and checks the Linux ones under qemu: python -m benchmarks.audit.accuracy

Names of projects as arguments select those alone. `--unseen` takes the wheels that the rules were
not developed on. Prints a row for each wheel, and fails on a missed violation or a new false alarm.
"""

import json
import signal
import sys
import tempfile
import tomllib
import zipfile
from collections import Counter
from pathlib import Path

from tests.support.cpus import TIER_NAMES, emulator
from tests.support.downloads import wheelhouse
from tests.support.programs import run, tierwheel

CATALOGUE = tomllib.loads(Path(__file__).with_name("wheels.toml").read_text(encoding="utf-8"))
UNSEEN = tomllib.loads(Path(__file__).with_name("unseen.toml").read_text(encoding="utf-8"))


def download(requirement: str, system: str) -> Path:
    platforms = [f"--platform={platform}" for platform in CATALOGUE["platforms"][system]]
    return next(wheelhouse("--no-deps", *platforms, requirement).glob("*.whl"))


def unpack(wheels: list[Path], folder: Path) -> Path:
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, folder)).chmod(0o755)
    return folder


def outcome(work: str | list[str], tier: str, folder: Path, dependencies: Path) -> str:
    command = [sys.executable, "-S", "-c", work] if isinstance(work, str) else work
    # Threads are slow under qemu, and change no instruction.
    env = {"PYTHONPATH": dependencies, "OPENBLAS_NUM_THREADS": 1, "OMP_NUM_THREADS": 1}
    result = run("prlimit", "--core=0", *emulator(tier), *command, cwd=folder, env=env, check=False)
    if result.returncode not in (0, -signal.SIGILL):
        print(result.stderr[-400:], file=sys.stderr)
    return {0: "runs", -signal.SIGILL: "SIGILL"}.get(result.returncode, "fails") + f" on {tier}"


def under_qemu(entry: dict, wheel: Path, dependencies: Path) -> list[str]:
    """On the weakest CPU of the labelled tier, and then on the tier below."""
    level = TIER_NAMES.index(entry["needs"]["linux"])
    tiers = TIER_NAMES[max(level - 1, 0) : level + 1]
    with tempfile.TemporaryDirectory() as scratch:
        folder = unpack([wheel], Path(scratch))
        return [outcome(entry["work"], tier, folder, dependencies) for tier in reversed(tiers)]


def grade(found: dict, truth: str) -> str:
    if found["verdict"] == "not audited":
        return "not audited"
    level = TIER_NAMES.index(found["needs"]) if found["needs"] else len(TIER_NAMES)
    if level == TIER_NAMES.index(truth):
        return "right"
    return "false alarm" if level > TIER_NAMES.index(truth) else "missed"


def main(arguments: list[str]) -> int:
    catalogue = UNSEEN if "--unseen" in arguments else CATALOGUE
    projects = set(arguments) - {"--unseen"}
    needed = [
        each for source in (CATALOGUE, UNSEEN) for each in source["dependencies"]["requirements"]
    ]
    grades: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        house = wheelhouse("--only-binary=:all:", *needed)
        dependencies = unpack(sorted(house.glob("*.whl")), Path(scratch))
        for entry in catalogue["wheel"]:
            if projects and entry["requirement"].partition("==")[0] not in projects:
                continue
            for system, truth in entry["needs"].items():
                wheel = download(entry["requirement"], system)
                [found] = json.loads(tierwheel("audit", "--json", wheel, check=False).stdout)
                runs = under_qemu(entry, wheel, dependencies) if system == "linux" else []
                is_refuted = bool(runs) and not runs[0].startswith("runs")
                result = "wrong label" if is_refuted else grade(found, truth)
                grades[result] += 1
                row = [entry["requirement"], system, found["verdict"], found["needs"] or "no tier"]
                print(*row, result, ", ".join(runs), entry.get("why", ""), sep=" | ", flush=True)
    print(", ".join(f"{count} {name}" for name, count in grades.items()))
    is_sound = grades.keys() <= {"right", "false alarm"}
    return 0 if is_sound and grades["false alarm"] <= catalogue["false-alarms"] else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
