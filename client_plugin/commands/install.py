"""`tierwheel install`"""

import argparse
import sys
import time
from typing import TYPE_CHECKING

from client_plugin.cpu.choice import TierChoice, add_tier_argument, choose_tier
from client_plugin.installers.arguments import INDEX_OPTIONS, Arguments
from client_plugin.installers.child import exit_code
from client_plugin.installers.programs import add_installer_argument, find_installer
from client_plugin.installers.requirements import Request, read_request
from client_plugin.installers.session import Session, scratch_folder
from tierwheel.console import CommandParser, printable, progress, warn
from tierwheel.cpu.probes import detect_cpu
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.index.access import IndexAccess
from tierwheel.index.client import connect
from tierwheel.index.options import add_index_arguments
from tierwheel.python.environments import add_python_argument, find_environment
from tierwheel.python.pip_settings import read_pip_settings
from tierwheel.tiers import BASELINE

if TYPE_CHECKING:
    from client_plugin.replacing.install import Outcome


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel install",
        "Install packages at this host's tier, and replace those of another tier.\n"
        "Every other argument goes to `pip install`, or to `uv pip install`.",
        "tierwheel install annoy==1.17.3\n"
        "tierwheel install --python .venv --installer uv -r requirements.txt",
    )
    add_index_arguments(parser)
    add_tier_argument(parser)
    parser.add_argument(
        "--multi",
        action="store_true",
        help="take wheels that run on any CPU and pick their code at import, as for an image",
    )
    add_python_argument(parser)
    add_installer_argument(parser)
    args, words = parser.parse_known_args(argv)
    words = [word for word in words if word != "--"]
    if not words:
        parser.error("name a package to install, or pass -r FILE")
    if args.multi and args.tier:
        parser.error("--multi is for every tier. Leave out --tier")

    return _install(args, words)


def _install(args: argparse.Namespace, words: list[str]) -> int:
    """Read the request, run the installer on the tier's view, then replace what it left wrong."""
    started = time.time()
    # The multi wheel is the best of baseline's view.
    choice = TierChoice(BASELINE, detect_cpu(), "--multi") if args.multi else choose_tier(args.tier)
    interpreter = find_environment(args.python)
    installer = find_installer(args.installer, interpreter)
    settings = read_pip_settings(interpreter.prefix)
    arguments = Arguments(words, installer.settings(settings))
    _refuse_conflicts(arguments, installer.name)
    client = connect(args, settings | arguments.network_settings)

    with scratch_folder() as scratch:
        session = Session(interpreter, installer, arguments, client, choice.tier, scratch, started)
        request = read_request(arguments, client.fetch_file, scratch)
        _check_request(request, choice, client.access)
        with session.installing(request) as child:
            # Imported here so that it loads while the installer works.
            from client_plugin.replacing.compiled import forget_builds
            from client_plugin.replacing.install import Replacer
            from client_plugin.replacing.messages import fix_command

            replacer = Replacer(session, request, choice)
            code = exit_code(child)
        if code == 0:
            outcome = replacer.finish(fix_command(args))
            if args.multi:
                outcome.warnings += _without_multi(outcome)
            _report(outcome, arguments)
            # uv's --check fails where an install would change something.
            return int("check" in arguments.typed and any(new for _, new in outcome.packages))
        forget_builds([], session)
        for block in replacer.blocks():
            progress(printable(f"note: {block}"))
        if absent := replacer.absent_projects():
            progress(
                f"note: the index has no {', '.join(absent)} that this token may read. "
                "Public packages come only through an index that runs with --upstream"
            )
        return code


def _refuse_conflicts(arguments: Arguments, installer: str) -> None:
    for option in arguments.typed.keys() & INDEX_OPTIONS:
        raise UsageError(
            f"--{option} would compete with the tier's index. Leave it out: "
            "--index names Tierwheel's, and `tierwheel serve --upstream` adds public packages"
        )
    if "directory" in arguments.typed:
        raise UsageError("--directory is not supported. Change to that folder first")
    if installer == "uv" and "user" in arguments.typed:
        raise UsageError("uv has no --user. Pass --installer pip, or use a virtual environment")


def _check_request(request: Request, choice: TierChoice, access: IndexAccess) -> None:
    for place, url in request.indexes:
        if not url.startswith(access.root):
            warn(f"{place} sets the index {url}. {access.view_url(choice.tier)} is used instead")
    named = [
        wanted.text.partition(".whl")[0].split()[-1] + ".whl"
        for wanted in request.wanted
        if wanted.text.find(".whl") > 0 and not wanted.is_constraint and ";" not in wanted.text
    ]
    for file in named + request.locked_files:
        from client_plugin.locks import tier_in_name

        if not choice.tier.runs(needed := tier_in_name(file)):
            raise TierwheelError(
                f"{file} is built for {needed}, but {choice.shortfall(needed)}. "
                "Ask for the package by name, or pass --tier to install for another machine"
            )


def _without_multi(outcome: "Outcome") -> list[str]:
    return [
        f"{package} has no multi wheel to offer, so every CPU gets its baseline code"
        for package, replacement in outcome.packages
        if (replacement or package).label == BASELINE.name
    ]


def _report(outcome: "Outcome", arguments: Arguments) -> None:
    prints_json = arguments.value("report") == "-" or arguments.value("output-format") == "json"
    is_dry = arguments.changes_nothing
    for package, replacement in outcome.packages:
        line = f"{package}: {package.label}"
        if replacement and is_dry:
            line += f" (would become {replacement.label})"
        elif replacement:
            line = f"{package}: {replacement.label} (was {package.label})"
        print(printable(line), file=sys.stderr if prints_json else sys.stdout)
    for warning in outcome.warnings:
        warn(warning)
    if outcome.failures:
        raise TierwheelError("; ".join(outcome.failures))
