"""What `token` and `trust` share: they work on a store, or with --index through a server.

The second needs the base install alone, so the server's own modules are imported late.
"""

import argparse
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from index_server.commands.values import operator
from tierwheel.console import warn
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.index.client import IndexClient, connect
from tierwheel.quantities import parse_duration
from tierwheel.settings import setting

if TYPE_CHECKING:
    from index_server.access.administration import Administration

Json = dict[str, Any]


class RemoteAdministration:
    """`Administration`, through the routes."""

    def __init__(self, client: IndexClient) -> None:
        self._client = client

    def tokens(self) -> Json:
        return self._call("GET", "tokens", "tokens")

    def create_token(self, fields: Json) -> Json:
        return self._call("POST", "tokens", "token", fields)

    def revoke_token(self, name: str) -> Json:
        return self._call("DELETE", f"tokens/{_segment(name)}", "name")

    def rules(self) -> Json:
        return self._call("GET", "trust", "rules")

    def add_rule(self, fields: Json) -> Json:
        return self._call("POST", "trust", "audience", fields)

    def remove_rule(self, name: str) -> Json:
        return self._call("DELETE", f"trust/{_segment(name)}", "name")

    def _call(self, method: str, path: str, expected: str, fields: Json | None = None) -> Json:
        return self._client.call(method, f"api/v1/{path}", expected, fields)


def add_place_arguments(parser: argparse.ArgumentParser) -> None:
    place = parser.add_mutually_exclusive_group()
    place.add_argument(
        "--store",
        metavar="DIR|s3://BUCKET/PREFIX",
        help="work on this store (default: TIERWHEEL_STORE, or else ./tierwheel-store)",
    )
    place.add_argument("--index", metavar="URL", help="ask this index, with an admin's token")
    parser.add_argument(
        "--token", help="prefer TIERWHEEL_TOKEN: other users of a host can read arguments"
    )


def administration(
    args: argparse.Namespace, *, create: bool = False
) -> "Administration | RemoteAdministration":
    """TIERWHEEL_INDEX does not choose: it is often set where the first token is being made."""
    if args.index is not None:
        return RemoteAdministration(connect(args))
    if args.token:
        raise UsageError("--token is for an index. Add --index URL")
    try:
        from index_server.access.administration import Administration
        from index_server.storage.opening import open_store, store_location
    except ModuleNotFoundError as error:
        raise TierwheelError(
            f"working on a store needs the 'server' extra ({error.name} is missing). "
            "Pass --index URL, or run: pip install 'tierwheel[server]'"
        ) from error
    location = store_location(args)
    is_named = setting("store", args.store) or Path(location).exists()
    if not is_named and (index := setting("index")):
        warn(f"this works on the store ./{location}. To ask the index, pass --index {index}")
    return Administration(open_store(location, create=create), operator())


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
    if moment <= datetime.now(UTC):
        raise UsageError(f"--expires {typed} is not in the future. Give a later time")
    return moment.isoformat()


def expiry_of(shown: Json) -> str:
    moment = shown["expires_at"]
    return f"{datetime.fromisoformat(moment):%Y-%m-%d %H:%M} UTC" if moment else "never"


def _segment(name: str) -> str:
    if not name.strip(".") or "/" in name:
        raise UsageError(f"{name!r} is not a name. Copy one from `list`")
    return quote(name, safe="", errors="replace")
