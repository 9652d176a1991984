"""The flags and settings that name an index and its token."""

import argparse

from tierwheel.errors import UsageError
from tierwheel.index.access import IndexAccess
from tierwheel.settings import given_setting, read_config, setting


def add_index_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--index", metavar="URL", help="the index's root URL (default: TIERWHEEL_INDEX)"
    )
    add_token_argument(parser)


def add_token_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--token", help="prefer TIERWHEEL_TOKEN: other users of a host can read arguments"
    )


def chosen_index(args: argparse.Namespace) -> IndexAccess:
    url = setting("index", args.index)
    if url is None:
        raise UsageError("no index is set. Pass --index URL, or set TIERWHEEL_INDEX")
    token, saved = given_setting("token", args.token), read_config().get("index") or url
    # A saved token belongs to the index that was saved with it, and goes to no other.
    if not token and IndexAccess.parse(saved).root == IndexAccess.parse(url).root:
        token = setting("token")
    return IndexAccess.parse(url, token)


def index_in_settings() -> IndexAccess | None:
    """For a command that needs no index, and uses the one that is set."""
    return chosen_index(argparse.Namespace(index=None, token=None)) if setting("index") else None
