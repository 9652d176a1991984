"""Opens a store by its location, and makes sure that it is one of ours, in a known format."""

import argparse
from contextlib import suppress
from pathlib import Path

import msgspec

from index_server.errors import Damaged
from index_server.storage.folder import LOCK_PREFIX, SPOOL_PREFIX, FolderStore
from index_server.storage.interface import FORMAT_KEY, PROBE_PREFIX, LostRace, Store
from tierwheel.console import progress
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.settings import setting

STORE_FORMAT = 1
DEFAULT_STORE = "tierwheel-store"


class _Format(msgspec.Struct):
    format: int


def add_store_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store",
        metavar="DIR|s3://BUCKET/PREFIX",
        help=f"default: TIERWHEEL_STORE, or else ./{DEFAULT_STORE}",
    )


def store_location(args: argparse.Namespace) -> str:
    return setting("store", args.store) or DEFAULT_STORE


def open_store(location: str, *, create: bool = False) -> Store:
    store = _connect(location)
    found = store.read(FORMAT_KEY)
    if found is None and not create:
        raise TierwheelError(f"there is no store at {store}. Pass its place with --store")
    if found is None:
        _create(store)
        progress(f"made a new, empty store at {store}")
        return open_store(location)
    try:
        stored_format = msgspec.json.decode(found[0], type=_Format).format
    except msgspec.DecodeError as error:
        raise Damaged(f"{store}/{FORMAT_KEY} is damaged") from error
    if stored_format > STORE_FORMAT:
        raise TierwheelError(
            f"the store at {store} has format {stored_format}, and this Tierwheel knows "
            f"format {STORE_FORMAT}. Upgrade Tierwheel"
        )
    return store


def _connect(location: str) -> Store:
    if location.lower().startswith("s3://"):
        from index_server.storage.s3 import S3Store  # boto3 is slow to import, and large.

        return S3Store(location)
    if "://" in location:
        raise UsageError(f"a store is a folder or s3://BUCKET/PREFIX, not {location!r}")
    return FolderStore(Path(location).expanduser())


def _create(store: Store) -> None:
    scratch = (LOCK_PREFIX, SPOOL_PREFIX, PROBE_PREFIX)
    is_in_use = any(not entry.key.startswith(scratch) for entry in store.entries(""))
    # Replicas may start together, and another may have made the store by now.
    if is_in_use and store.read(FORMAT_KEY) is None:
        raise TierwheelError(
            f"{store} holds other files, and is not a store. Choose an empty place; "
            "`tierwheel store import` brings wheels in from a folder"
        )
    with suppress(LostRace):
        store.swap(FORMAT_KEY, msgspec.json.encode(_Format(STORE_FORMAT)), None)
