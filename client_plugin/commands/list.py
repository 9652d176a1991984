"""tierwheel list"""

from packaging.version import Version

from tierwheel.console import CommandParser, print_json, print_table, printable
from tierwheel.index.client import connect
from tierwheel.index.options import add_index_arguments
from tierwheel.index.published import PublishedBlock, PublishedFile, PublishedProject
from tierwheel.wheels.name import MULTI


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel list",
        "List the hosted projects, or the files and blocks of one. With --json, its history too.",
        "tierwheel list annoy",
    )
    parser.add_argument("name", metavar="NAME", nargs="?", help="a project (default: all)")
    add_index_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)

    client = connect(args)
    if args.json:
        print_json(client.details(args.name) if args.name else client.project_names())
    elif args.name:
        with client.reading():
            project = PublishedProject.from_json(client.details(args.name))
        _print(project)
    else:
        for name in client.project_names():
            print(printable(name))
    return 0


def _print(project: PublishedProject) -> None:
    files = sorted(project.files, key=lambda f: (Version(f.version), f.filename), reverse=True)
    if files or not (project.blocks or project.allowed):
        rows = (_row(file, project.block_of(Version(file.version))) for file in files)
        print_table(["VERSION", "TIER", "FILE", "AUDIT", "PUBLISHED", "STATE"], rows)
    for block in project.blocks:
        since = f"{block.at:%Y-%m-%d} by {block.by}"
        print(printable(f"{project.name}{block.versions} is blocked, {since}: {block.reason}"))
    for versions in project.allowed:
        print(printable(f"{project.name}{versions} is allowed through the cooldown"))


def _row(file: PublishedFile, block: PublishedBlock | None) -> list[str]:
    audit = (file.marker or {}).get("audit") or {}
    contains = (file.marker or {}).get("contains")
    state = ": ".join(filter(None, [file.state, file.yank_reason]))
    return [
        file.version,
        f"{MULTI} ({', '.join(contains)})" if contains else file.tier,
        file.filename,
        audit.get("verdict", "unaudited") + (" (waivers)" if audit.get("waivers") else ""),
        f"{file.uploaded_at:%Y-%m-%d} by {file.uploaded_by}",
        "deleted" if file.deleted else f"blocked: {block.reason}" if block else state,
    ]
