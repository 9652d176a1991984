"""`tierwheel install`"""

import time

from client_plugin.cpu.choice import TierChoice, add_tier_argument, choose_tier
from client_plugin.installers.arguments import INDEX_OPTIONS, Arguments, add_installer_argument
from client_plugin.installers.child import exit_code
from client_plugin.installers.programs import open_installation
from client_plugin.installers.requirements import InstallRequest, read_request
from tierwheel.console import CommandParser, warn
from tierwheel.cpu.probes import detect_cpu
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.index.access import IndexAccess
from tierwheel.index.options import add_index_arguments
from tierwheel.python.finding import add_python_argument, find_environment
from tierwheel.tiers import BASELINE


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
    parser.add_argument(
        "--allow-withdrawn",
        action="store_true",
        help="pass where a requested package stays blocked, yanked or deleted",
    )
    add_python_argument(parser)
    add_installer_argument(parser)
    args, words = parser.parse_known_args(argv)
    words = [word for word in words if word != "--"]
    if not words:
        parser.error("name a package to install, or pass -r FILE")
    if args.multi and args.tier:
        parser.error("--multi is for every tier. Leave out --tier")
    # The multi wheel is the best of baseline's view.
    choice = TierChoice(BASELINE, detect_cpu(), "--multi") if args.multi else choose_tier(args.tier)

    with open_installation(args, find_environment(args.python), choice.tier, words) as installation:
        arguments, client = installation.arguments, installation.client
        _refuse_conflicts(arguments, installation.name)
        request = read_request(arguments, client.fetch_file, installation.scratch)
        _check_request(request, choice, client.access)
        started = time.time()
        with installation.install(request) as child:
            # Imported here so that it loads while the installer works.
            from client_plugin.replacing.finishing import Finisher

            finisher = Finisher(installation, request, choice, started)
            code = exit_code(child)
        if code:
            finisher.explain_failure()
        return code or finisher.finish(args)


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


def _check_request(request: InstallRequest, choice: TierChoice, access: IndexAccess) -> None:
    for place, url in request.indexes:
        if not access.tier_at(url):
            warn(f"{place} sets the index {url}. {access.view_url(choice.tier)} is used instead")
    named = [
        wanted.text.partition(".whl")[0].split()[-1] + ".whl"
        for wanted in request.wanted
        if wanted.text.find(".whl") > 0 and not wanted.is_constraint and ";" not in wanted.text
    ]
    for file in named + request.locked_files:
        from tierwheel.locks.model import tier_in_name

        if not choice.tier.runs(needed := tier_in_name(file)):
            raise TierwheelError(
                f"{file} is built for {needed}, but {choice.shortfall(needed)}. "
                "Ask for the package by name, or pass --tier to install for another machine"
            )
