"""tierwheel store verify, repair, gc, copy, import, add-client, migrate"""

import argparse
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from index_server.commands.values import add_store_argument, operator, store_location
from index_server.maintenance.client import add_client
from index_server.maintenance.collecting import DEFAULT_GRACE, collect
from index_server.maintenance.copying import Copier
from index_server.maintenance.importing import import_folder
from index_server.maintenance.migrating import migrate
from index_server.maintenance.repairing import Repairer
from index_server.maintenance.sources import Backup, BlobSource, Upstream, WheelFolder
from index_server.maintenance.verifying import verify
from index_server.names import parse_patterns
from index_server.options import Options
from index_server.storage.interface import FORMAT_KEY
from index_server.storage.opening import FORMAT, open_store
from index_server.upstream.remote import Remote
from index_server.upstream.usage import origin_of
from tierwheel.console import CommandParser, print_json, printable, warn
from tierwheel.errors import TierwheelError
from tierwheel.quantities import megabytes, parse_duration
from tierwheel.settings import setting, switch

# The result as JSON, with a list of `problems`, and as lines of text.
Report = tuple[dict[str, Any], list[str]]


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    result, lines = args.run(args)
    if args.json:
        print_json(result)
    else:
        for line in [*(f"problem: {problem}" for problem in result["problems"]), *lines]:
            print(printable(line))
    return 1 if result["problems"] else 0


def _parser() -> CommandParser:
    parser = CommandParser(
        "tierwheel store",
        "Maintain a store. Every action is safe to repeat, and all but migrate while servers run.",
        "tierwheel store copy s3://backups/index --store /srv/tierwheel",
    )
    actions = parser.add_subparsers(
        required=True, metavar="{verify,repair,gc,copy,import,add-client,migrate}"
    )

    def add(usage: str, run: Callable[[argparse.Namespace], Report], job: str) -> CommandParser:
        example = f"tierwheel store {usage}"
        action = actions.add_parser(usage.split()[0], help=job, description=job, example=example)
        add_store_argument(action)
        action.add_json_flag()
        action.set_defaults(run=run)
        return action

    add("verify", _verify, "check every file against its hash")
    repair = add("repair --from s3://backups/index", _repair, "restore what verify finds, by hash")
    repair.add_argument(
        "--from",
        dest="places",
        metavar="PLACE",
        action="append",
        default=[],
        help="a backup store, or a folder of wheels; repeat it for several",
    )
    repair.add_argument(
        "--roll-back",
        action="store_true",
        help="replace a damaged manifest by the backup's, which forgets what happened since",
    )
    gc = add("gc --dry-run", _gc, "free the space of failed publishes and deleted files")
    gc.add_argument("--dry-run", action="store_true", help="list them, and remove nothing")
    gc.add_argument("--grace", metavar="TIME", help="spare what is younger (default: 24h)")
    gc.add_argument(
        "--upstream-unused",
        metavar="TIME",
        help="also drop files that upstream still has, if unused for this time, such as 90d",
    )
    copy = add("copy s3://backups/index", _copy, "merge this store into another")
    copy.add_argument("to", metavar="TO", help="a folder, or s3://BUCKET/PREFIX")
    bring = add("import ~/packages", _import, "publish a pypiserver folder or a wheelhouse")
    bring.add_argument("folder", metavar="DIR", type=Path, help="its folders are read too")
    bring.add_argument(
        "--allow-unaudited", action="store_true", help="take tiers that have no passing audit"
    )
    for action in (repair, gc, bring):
        action.add_argument("--upstream", metavar="URL", help="the servers' upstream, or `pypi`")
    add("add-client", _add_client, "publish this Tierwheel, for hosts to install")
    add("migrate", _migrate, "bring an older store to this format, as `serve` does")
    return parser


def _verify(args: argparse.Namespace) -> Report:
    found = verify(open_store(store_location(args)))
    return asdict(found), [
        *(f"files but no manifest: {name}" for name in found.without_manifest),
        f"projects: {found.projects:,}, blobs: {found.blobs:,} ({megabytes(found.bytes)}), "
        f"problems: {len(found.problems):,}",
    ]


def _repair(args: argparse.Namespace) -> Report:
    store, sources = open_store(store_location(args)), list(map(_source_at, args.places))
    if upstream := setting("upstream", args.upstream):
        sources.append(Upstream(Remote(upstream)))
    found = Repairer(store, sources, roll_back=args.roll_back).repair()
    return asdict(found), [
        *(f"restored {each}" for each in found.restored),
        *(f"kept aside as {key}" for key in found.set_aside),
        f"restored: {len(found.restored):,}, problems: {len(found.problems):,}",
    ]


def _source_at(place: str) -> BlobSource:
    folder = Path(place).expanduser()
    if "://" in place or (folder / FORMAT_KEY).exists():
        return Backup(open_store(place))
    if not folder.is_dir():
        raise TierwheelError(f"{place} is not a folder. Name a store, or a folder of wheels")
    return WheelFolder(folder)


def _gc(args: argparse.Namespace) -> Report:
    grace = DEFAULT_GRACE if args.grace is None else parse_duration("--grace", args.grace)
    typed = args.upstream_unused
    unused = None if typed is None else parse_duration("--upstream-unused", typed)
    store, upstream = open_store(store_location(args)), setting("upstream", args.upstream)
    found = collect(
        store, grace, upstream_unused=unused, upstream_url=upstream, dry_run=args.dry_run
    )
    keys, size = [entry.key for entry in found.removed], sum(entry.size for entry in found.removed)
    result = {"removed": keys, "bytes": size, "dry_run": args.dry_run, "problems": found.problems}
    verb = "would remove" if args.dry_run else "removed"
    return result, [*keys, f"{verb}: {len(keys):,} ({megabytes(size)})"]


def _copy(args: argparse.Namespace) -> Report:
    found = Copier(open_store(store_location(args)), open_store(args.to, create=True)).copy()
    return asdict(found), [f"files copied: {found.files:,} ({megabytes(found.bytes)})"]


def _import(args: argparse.Namespace) -> Report:
    if not args.folder.is_dir():
        raise TierwheelError(f"{args.folder} is not a folder. Name one that holds wheels or sdists")
    store = open_store(store_location(args))
    options = Options(
        upstream=setting("upstream", args.upstream) or origin_of(store),
        upstream_403_means_absent=switch("upstream-403-means-absent", False),
        reserved=parse_patterns([setting("reserve") or ""]),
        allow_unaudited=switch("allow-unaudited", args.allow_unaudited),
    )
    found = import_folder(store, args.folder, operator(), options)
    for path in found.ignored:
        warn(f"ignored {path}: it is not a wheel or an sdist")
    return asdict(found), [f"added: {len(found.added):,}, already there: {len(found.existing):,}"]


def _add_client(args: argparse.Namespace) -> Report:
    found = add_client(open_store(store_location(args)), operator())
    lines = [f"added {name}" for name in found.added]
    return asdict(found), lines + [f"already there: {name}" for name in found.existing]


def _migrate(args: argparse.Namespace) -> Report:
    migrate(open_store(store_location(args)))
    return {"format": FORMAT, "problems": []}, [f"format: {FORMAT}"]
