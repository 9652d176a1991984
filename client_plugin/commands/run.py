"""`tierwheel run`"""

import argparse
import shutil
import tempfile
from pathlib import Path

from client_plugin.configuring.variables import pointed_at
from client_plugin.cpu.choice import add_tier_argument, choose_tier
from client_plugin.installers.arguments import Arguments
from client_plugin.installers.child import exit_code, running
from client_plugin.installers.requirements import read_request
from tierwheel.console import CommandParser, warn
from tierwheel.errors import TierwheelError
from tierwheel.index.access import IndexAccess
from tierwheel.index.client import Unreachable, connect
from tierwheel.index.netrc import lend_token
from tierwheel.index.options import add_index_arguments
from tierwheel.tiers import Tier


class CommandNotFound(TierwheelError):
    exit_code = 127


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel run",
        "Run a command with pip and `uv pip` pointed at this host's tier.",
        "tierwheel run -- tox\ntierwheel run -- pip download annoy",
    )
    add_index_arguments(parser)
    add_tier_argument(parser)
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="what to run"
    )
    args = parser.parse_args(argv)
    words = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not words:
        parser.error("name a command to run, after --")
    if not (program := shutil.which(words[0])):
        raise CommandNotFound(f"there is no program {words[0]!r}. Check its name, and PATH")

    tier = choose_tier(args.tier).tier
    client = connect(args, briefly=True)
    view = client.access.view_url(tier)
    with tempfile.TemporaryDirectory(prefix="tierwheel-") as folder:
        scratch = Path(folder)
        variables = pointed_at(words, view, client.network, scratch)
        try:
            client.whoami()
        except Unreachable as error:
            # The command may have nothing to install.
            warn(str(error))
        _check_rival_indexes(words, client.access, tier, scratch)
        variables |= lend_token(client.access, scratch)
        with running([program, *words[1:]], variables) as child:
            return exit_code(child)


def _check_rival_indexes(words: list[str], access: IndexAccess, tier: Tier, scratch: Path) -> None:
    """In pip, an index in a requirements file beats every variable."""
    if not any(Path(word).name.startswith("pip") for word in words[:3]):
        return
    try:
        names = Arguments(words).values("requirement")
        # Reading a pipe would empty it.
        files = [f"-r{name}" for name in names if Path(name).is_file() and "/dev/" not in name]
        indexes = read_request(Arguments(files), lambda _: b"", scratch).indexes
    except TierwheelError:
        return  # pip will have its own word on a file that cannot be read.
    for place, url in indexes:
        listed, fact = access.tier_at(url), f"{place} sets the index {url}"
        if listed and not tier.runs(listed):
            raise TierwheelError(
                f"{fact}, which has wheels above {tier}. Remove it, or use: tierwheel install"
            )
        if listed != tier:
            warn(f"{fact}, which pip will use. Try: tierwheel install")
