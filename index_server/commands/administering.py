"""What `token` and `trust` share: they work on a store, or with --index through a server.

The second needs the base install alone, so the server's own modules are imported late.
"""

import argparse
import shlex
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from index_server.commands.values import add_store_argument, operator, store_location
from index_server.errors import NameInUse, NotFound
from tierwheel.console import CommandParser, progress, warn
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.index.client import IndexClient, Json, connect
from tierwheel.index.options import add_token_argument, chosen_index
from tierwheel.quantities import parse_duration
from tierwheel.settings import setting

if TYPE_CHECKING:
    from index_server.access.administration import Administration


def run_action(
    parser: CommandParser, actions: Iterable[argparse.ArgumentParser], argv: list[str]
) -> int:
    for action in actions:
        place = action.add_mutually_exclusive_group()
        add_store_argument(place)
        place.add_argument("--index", metavar="URL", help="ask this index, with an admin's token")
        add_token_argument(action)
    args = parser.parse_args(argv)
    try:
        args.run(args)
    except TierwheelError as error:
        if error.code not in (NotFound.code, NameInUse.code):
            raise
        # These two end with a command, which must work on the same place.
        raise TierwheelError(f"{error}{place_flags(args)}") from error
    return 0


def place_flags(args: argparse.Namespace) -> str:
    if args.index is not None:
        return f" --index {shlex.quote(chosen_index(args).root)}"
    return f" --store {shlex.quote(args.store)}" if args.store else ""


def administration(
    args: argparse.Namespace, *, create: bool = False
) -> "Administration | IndexClient":
    """TIERWHEEL_INDEX does not choose: it is often set where the first token is being made."""
    if args.index is not None:
        return connect(args)
    if args.token:
        raise UsageError("--token is for an index. Add --index URL")
    try:
        from index_server.access.administration import Administration
        from index_server.storage.opening import NoStore, open_store
    except ModuleNotFoundError as error:
        raise TierwheelError(
            f"working on a store needs the 'server' extra ({error.name} is missing). "
            "Pass --index URL, or run: pip install 'tierwheel[server]'"
        ) from error
    location, index = store_location(args), setting("index")
    is_named = bool(setting("store", args.store))
    try:
        store = open_store(location)
    except NoStore as error:
        if not create or (not is_named and _seems_to_have_an_index()):
            url = shlex.quote(index or "URL")
            raise UsageError(f"to ask a running index, add --index {url}, since {error}") from error
        store = open_store(location, create=True)
        warn("this token is for that new store alone. For a running index, pass --index URL")
    if index and not is_named:
        progress(f"working on the store {store}")
    return Administration(store, operator())


def _seems_to_have_an_index() -> bool:
    from index_server.commands.serve import address_of
    from index_server.serving import listen

    try:
        listen(*address_of()).close()
    except TierwheelError:  # Its port is taken, so `serve` could not use a new store either.
        return True
    return bool(setting("index") or setting("token"))


def parse_expiry(typed: str | None) -> str | None:
    if typed is None:
        return None
    try:
        if typed.strip()[-1:].lower() in "smhdw":
            moment = datetime.now(UTC) + parse_duration("--expires", typed)
        else:
            moment = datetime.fromisoformat(typed.strip())
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError("--expires is a duration or a date, such as 90d or 2030-01-31") from None
    if moment <= datetime.now(UTC):  # Before a store is made for it.
        raise UsageError(f"--expires {typed} is not in the future. Give a later time")
    return moment.isoformat()


def expiry_of(shown: Json) -> str:
    moment = shown["expires_at"]
    return f"{datetime.fromisoformat(moment):%Y-%m-%d %H:%M} UTC" if moment else "never"


def parse_name(typed: str) -> str:
    """It becomes part of a URL's path."""
    if not typed.strip(".") or "/" in typed:
        raise UsageError(f"{typed!r} is not a name. Copy one from `list`")
    return typed
