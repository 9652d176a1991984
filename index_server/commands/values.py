"""What the commands share: the store that they work on, and who runs them."""

import argparse
import getpass
import os

from tierwheel.settings import setting

DEFAULT_STORE = "tierwheel-store"


def add_store_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--store",
        metavar="DIR|s3://BUCKET/PREFIX",
        help=f"default: TIERWHEEL_STORE, or else ./{DEFAULT_STORE}",
    )


def store_location(args: argparse.Namespace) -> str:
    return setting("store", args.store) or DEFAULT_STORE


def operator() -> str:
    """Who to record for a change that is made on the store itself, with no token."""
    try:
        return f"{getpass.getuser()}@{os.uname().nodename}"
    except (KeyError, OSError):  # Containers run under user ids that have no name.
        return f"{os.getuid()}@{os.uname().nodename}"
