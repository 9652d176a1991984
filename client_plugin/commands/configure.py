"""`tierwheel configure`"""

import argparse
import sys
from getpass import getpass

from client_plugin.configuring.config_files import InstallerFiles, save_settings
from client_plugin.cpu.choice import add_tier_argument, choose_tier
from tierwheel.console import CommandParser, warn
from tierwheel.index.access import IndexAccess
from tierwheel.index.client import IndexClient, TokenRefused, Unreachable, connect
from tierwheel.index.options import add_index_arguments, chosen_index
from tierwheel.settings import config_path, given_setting, read_config


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel configure",
        "Save the index and token in a private file. On a terminal, it asks for the token.",
        "tierwheel configure --index https://wheels.example.com\n"
        "tierwheel configure --pip --uv\n"
        "tierwheel configure --undo",
    )
    add_index_arguments(parser)
    add_tier_argument(parser)
    parser.add_argument("--pip", action="store_true", help="point pip at this tier for good")
    parser.add_argument("--uv", action="store_true", help="point `uv pip` at this tier for good")
    parser.add_argument("--undo", action="store_true", help="take back --pip and --uv")
    args = parser.parse_args(argv)
    if not args.undo:
        return _configure(args)
    if args.pip or args.uv or args.index or args.token or args.tier:
        parser.error("--undo goes alone")
    files = InstallerFiles()
    files.write()
    print("\n".join(f"restored {path}" for path in files.texts) or "there is nothing to undo")
    return 0


def _configure(args: argparse.Namespace) -> int:
    tier = choose_tier(args.tier).tier
    access = _tried_access(args)
    view = access.view_url(tier)
    files = InstallerFiles()
    # Installers that were pointed earlier follow a new index, token or tier.
    asked = {tool for tool in ("pip", "uv") if getattr(args, tool)}
    files.point(asked | {change.tool for change in files.earlier}, access, view)

    values = {"index": access.root, "token": access.token or ""}
    if args.tier:
        values["tier"] = tier.name
    save_settings(values)
    print(f"saved the index{' and token' if access.token else ''} in {config_path()}")
    files.write()
    for change in files.changes:
        done = "saved the token" if change.tool == "netrc" else f"pointed {change.tool} at {view}"
        print(f"{done} in {change.path}")
    for rival in files.rivals(view):
        warn(f"{rival} can still win over the tier's index. Remove it, or use `tierwheel install`")
    return 0


def _tried_access(args: argparse.Namespace) -> IndexAccess:
    """The index and the token to save. A token from netrc or the keyring stays where it is."""
    given = chosen_index(args)
    client = connect(args, briefly=True)
    access = given if client.access == given else IndexAccess(given.root)
    try:
        client.whoami()
    except Unreachable as error:
        # A token is shown only once, so a mistyped URL must not cost the saved one.
        if read_config().get("token", "") not in ("", access.token):
            raise Unreachable(f"{error}. {config_path()} keeps its index and token") from error
        warn(f"{error}. The settings are saved untried")
    except TokenRefused:
        if given_setting("token", args.token) or not sys.stdin.isatty():
            raise
        access = IndexAccess.parse(access.root, getpass(f"Token for {access.root}: ").strip())
        IndexClient(access, client.network).whoami()
    return access
