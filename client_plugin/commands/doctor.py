"""`tierwheel doctor`"""

import argparse
from pathlib import Path
from typing import Any

from client_plugin.commands.detect import describe
from client_plugin.cpu.choice import TierChoice, add_tier_argument, choose_tier
from client_plugin.cpu.diagnosis import likely_causes, look_around, next_tier
from client_plugin.cpu.loader import loader_tier
from client_plugin.wheel_fit import Machine, misfits
from tierwheel.console import CommandParser, print_json, printable, progress
from tierwheel.errors import TierwheelError
from tierwheel.index.client import connect
from tierwheel.index.options import add_index_arguments
from tierwheel.locks.model import filename_in
from tierwheel.python.finding import add_python_argument, find_environment
from tierwheel.python.interpreter import Interpreter
from tierwheel.python.pip_settings import read_pip_settings
from tierwheel.settings import setting
from tierwheel.tiers import BASELINE, highest
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.reader import read_wheel


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel doctor",
        "Explain this host's tier and try the index, or explain why a wheel does not fit.",
        "tierwheel doctor\ntierwheel doctor annoy-1.17.3-4avx512-cp312-cp312-win_amd64.whl",
    )
    parser.add_argument("wheel", nargs="?", metavar="WHEEL", help="a wheel's path, or its name")
    add_python_argument(parser)
    add_tier_argument(parser)
    add_index_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)

    choice = choose_tier(args.tier)
    interpreter = find_environment(args.python)
    host = Machine(interpreter.tags, interpreter.markers["python_full_version"].rstrip("+"), choice)
    return (_examine_host if args.wheel is None else _examine_wheel)(args, interpreter, host)


def _examine_host(args: argparse.Namespace, interpreter: Interpreter, host: Machine) -> int:
    cpu, around = host.choice.cpu, look_around()
    higher, loader = next_tier(cpu), loader_tier(interpreter, cpu)
    report: dict[str, Any] = describe(host.choice) | {
        "model": around.model,
        "next_tier": higher and higher.name,
        "lacks": cpu.lacks(higher) if higher else [],
        "causes": likely_causes(cpu, around),
        "loader_tier": loader and loader.name,
        "python": str(interpreter.executable),
        "wheel_tag": str(host.best_tag),
        "index": _try_index(args, interpreter, host.choice),
    }
    if args.json:
        print_json(report)
    else:
        for label, text in _host_rows(report):
            print(printable(f"{label:<10}{text}"))
    return int(bool(report["index"] and report["index"]["error"]))


def _try_index(
    args: argparse.Namespace, interpreter: Interpreter, choice: TierChoice
) -> dict[str, Any] | None:
    if setting("index", args.index) is None:
        return None
    report: dict[str, Any] = {"url": None, "token": None, "error": None}
    try:
        client = connect(args, read_pip_settings(interpreter.prefix), briefly=True)
        report["url"] = client.access.view_url(choice.tier)
        report["token"] = client.whoami()
    except TierwheelError as error:
        report["error"] = printable(str(error))
    return report


def _host_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    tier = "{tier}, from {source}".format(**report)
    if report["tier"] != report["cpu_tier"]:
        tier += f"; the CPU itself is {report['cpu_tier']}"
    higher = f"{report['next_tier']} also needs {', '.join(report['lacks'])}"
    loader = report["loader_tier"]
    rows = [
        ("CPU", f"{report['model'] or 'unknown model'} ({report['architecture']})"),
        ("Tier", tier),
        ("Next tier", higher if report["next_tier"] else "none for this architecture"),
        *(("Why", cause) for cause in report["causes"]),
        ("Loader", f"takes {loader} from a multi wheel" if loader else "has no multi wheels"),
        ("Python", "{python} ({wheel_tag})".format(**report)),
    ]
    index = report["index"]
    if index is None:
        return [*rows, ("Index", "none is set. Run: tierwheel configure --index URL")]
    if index["error"]:
        return [*rows, ("Index", f"fails: {index['error']}")]
    return [*rows, ("Index", f"{index['url']} works"), ("Token", _token_text(index["token"]))]


def _token_text(token: dict[str, Any]) -> str:
    if token.get("name") is None:
        return "none; this index is open for reading"
    projects = ", ".join(token.get("projects") or ["*"])
    expiry = f"expires {token['expires']}" if token.get("expires") else "never expires"
    return f"{token['name']}: {token.get('scope')} on {projects}; {expiry}"


def _examine_wheel(args: argparse.Namespace, interpreter: Interpreter, host: Machine) -> int:
    loaded = None
    if Path(args.wheel).is_file():
        wheel = read_wheel(Path(args.wheel))
        name, tier, requires_python = wheel.name, wheel.tier, wheel.metadata.requires_python
        if name.claim.is_multi and wheel.marker:
            loader = loader_tier(interpreter, host.choice.cpu) or BASELINE
            loaded = highest(filter(loader.runs, wheel.marker.contains)).name
    else:
        name = WheelName.parse(filename_in(args.wheel))
        tier, requires_python = name.claim.tier or BASELINE, ""
        progress("note: there is no such file here, so it is judged by its name alone")
    reasons = misfits(name, tier, requires_python, host)
    would_fit = f"a wheel tagged {host.best_tag}, of tier {host.choice.tier}"
    if host.choice.tier != BASELINE:
        would_fit += " or lower"
    if args.json:
        print_json(
            {
                "file": name.filename,
                "fits": not reasons,
                "reasons": [reason._asdict() for reason in reasons],
                "wheel_tag": str(host.best_tag),
                "tier": host.choice.tier.name,
                "loader_tier": loaded,
            }
        )
    elif reasons:
        listed = "".join(f"  {reason.aspect}: {reason.message}\n" for reason in reasons)
        print(f"{name} does not fit:\n{listed}What would fit: {would_fit}")
    else:
        print(
            f"{name} fits" + (f", and this host's loader takes its {loaded} code" if loaded else "")
        )
    return int(bool(reasons))
