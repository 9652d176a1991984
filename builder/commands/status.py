"""`tierwheel status`"""

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from builder.inputs.recipes import values
from builder.inputs.recipes.loader import load_recipe, recipe_at
from builder.inputs.recipes.model import Package, Project, Settings
from builder.inputs.recipes.targets import LINUX, Target
from builder.inputs.sources.locations import Download
from builder.publishing.fleet import platforms_of, this_platform
from builder.publishing.remedies import remedy
from builder.releasing.relocking import stale_in
from builder.toolchain.interpreters import find_interpreter, version_of
from tierwheel.console import CommandParser, print_json, print_table, printable, warn
from tierwheel.coverage.gaps import Fleet, FleetSurvey, Gap, Problem, Standing, python_of
from tierwheel.coverage.needs import LockedNeeds, Needs
from tierwheel.errors import UsageError
from tierwheel.files import read_saved
from tierwheel.index.client import IndexClient, api_path, connect
from tierwheel.index.options import add_index_arguments
from tierwheel.index.pages import listed_name
from tierwheel.index.published import PublishedProject
from tierwheel.locks.reading import is_lock, read_lock
from tierwheel.ranking import ListedFile
from tierwheel.requirements import MAX_FILE_BYTES, is_web, read_lines
from tierwheel.tiers import X86_64, tiers_for
from tierwheel.wheels.tags import Platform, dotted


def main(argv: list[str]) -> int:
    args = _parse(argv)
    recipe = recipe_at(args.recipe)
    packages = {canonicalize_name(p.name): p for p in load_recipe(recipe)} if recipe else {}
    client = connect(args)
    project = next((package.project for package in packages.values()), None)
    needs = _read_needs(args.requirement, project, client)
    build_flags = ["--glibc", args.glibc] if args.glibc and not project else []
    if recipe:
        build_flags += [word for python in args.python for word in ("--python", python)]

    hosts, gaps = [], []
    for name in sorted({*(packages or client.project_names()), *needs.names}):
        package, published = packages.get(canonicalize_name(name)), client.published(name)
        if not (package or name in needs.names or published.files or published.overlay):
            continue  # The index lists a public project that has a block.
        files = _files_of(published, package, needs, client)
        survey = FleetSurvey(published, files, _fleet(args, package, project), needs)
        standings = list(survey.standings())
        hosts += [_as_json(name, standing) for standing in standings]
        hidden = _hidden(client, name) if published.files and not published.overlay else []
        found = [survey.hiding(hidden), *(standing.gap for standing in standings)]
        if project and package and not args.requirement:
            found += _withdrawn_in(project, name, client)
        place = (str(recipe), package) if package else None
        gaps += [
            {
                "package": name,
                "version": gap.version and str(gap.version),
                "problem": gap.problem.value,
                "message": gap.message,
                "command": remedy(gap, survey, place, build_flags, client.command),
            }
            for gap in dict.fromkeys(filter(None, found))
        ]
    if gaps and project and args.glibc not in (None, project.settings.glibc):
        warn(f'`release` builds for the recipe\'s fleet. First set glibc = "{args.glibc}" there')
    if isinstance(needs, LockedNeeds) or not args.json:
        hosts = [host for host in hosts if not _is_plain_python(host)]
    if args.json:
        print_json({"hosts": hosts, "gaps": gaps})
    else:
        _print(hosts, gaps)
    return int(bool(gaps))


def _withdrawn_in(project: Project, name: str, client: IndexClient) -> Iterator[Gap]:
    """No page lists such a file, but a lock goes to it directly."""
    for stale in stale_in(project, [name], client):
        for file in stale.withdrawn[:1]:
            message = f"{project.lock.path.name} still has the withdrawn {file.filename}"
            yield Gap(Problem.OLD_LOCK, file.name.version, message)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser(
        "tierwheel status",
        "Show what plain pip gets from the index on each kind of host. Exits with 1 on a gap,\n"
        "and prints the command that closes it.",
        "tierwheel status\ntierwheel status tierwheel.toml -r requirements.txt --glibc 2.28",
    )
    add = parser.add_argument
    add(
        "recipe",
        nargs="?",
        type=Path,
        metavar="RECIPE",
        help="default: ./tierwheel.toml, or else every hosted project",
    )
    add(
        "-r",
        "--requirement",
        action="append",
        default=[],
        metavar="FILE",
        help="a requirements file or a lock (default: the recipe's lock)",
    )
    add("--python", action="append", default=[], help="a version that hosts have; may be repeated")
    add("--glibc", metavar="VERSION", help="the oldest that hosts have, such as 2.28")
    add_index_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
    if args.glibc is not None and not re.fullmatch(r"2\.[0-9]{1,2}", args.glibc):
        parser.error(f"--glibc is a version such as 2.28, not {args.glibc!r}")
    if any(not python.strip() or re.match(r"3\.\d{3}", python) for python in args.python):
        parser.error("--python is a version such as 3.12")
    return args


def _read_needs(files: Sequence[str], project: Project | None, client: IndexClient) -> Needs:
    if not files and project:
        return LockedNeeds(project.lock)
    if any(map(is_lock, files)):
        if files[1:]:
            raise UsageError("a lock says all that hosts install. Give -r that file alone")
        return LockedNeeds(read_lock(files[0]))

    def read(name: str) -> bytes:
        return client.fetch_file(name) if is_web(name) else read_saved(name, MAX_FILE_BYTES)

    return Needs(read_lines([(file, False) for file in files], read), client.access.tier_at)


def _files_of(
    published: PublishedProject, package: Package | None, needs: Needs, client: IndexClient
) -> Sequence[ListedFile]:
    """To ask the index for a private name that it does not host would send that name upstream."""
    locked = needs.lock.named(published.name) if isinstance(needs, LockedNeeds) else []
    if not published.files:
        is_own = package and not isinstance(package.source, Download)
        if is_own or any(each.source for each in locked):
            return []
        if not package and (files := [file for each in locked for file in each.files]):
            return files
    return client.offered(published.name)


def _hidden(client: IndexClient, name: str) -> list[ListedFile]:
    """Upstream's files, where the index knows them by hash for the same project's."""
    files = client.call("GET", api_path("projects", name, "hidden"), "files")["files"]
    with client.reading():
        return [
            ListedFile(listed_name(f["filename"], name), requires_python=f["requires_python"])
            for f in files
        ]


def _is_plain_python(host: dict[str, Any]) -> bool:
    return not host["gap"] and (host["file"] or "").endswith("-any.whl")


def _fleet(args: argparse.Namespace, package: Package | None, project: Project | None) -> Fleet:
    target, fleet = Target.host(), Fleet(find_interpreter(None).version, this_platform())
    # With a project, the keys above its packages say what its hosts are.
    settings = project.settings if project else Settings(python=())
    if package:
        own = package.settings(target)
        tiers = tuple(tier for tier in own.tiers if tier in tiers_for(target.architecture))
        fleet = replace(
            fleet, tiers=tiers, wants_multi=own.multi and target == Target(LINUX, X86_64)
        )
        settings = replace(own, glibc=settings.glibc) if project else own
    settings = replace(settings, glibc=args.glibc or settings.glibc)
    pythons = values.pythons(args.python) if args.python else settings.python
    is_declared = project or settings.glibc or settings.platform_tag or settings.platforms
    return replace(
        fleet,
        pythons=tuple(map(version_of, pythons)),
        platforms=tuple(platforms_of(settings)) if is_declared else (),
        names_architectures=bool(settings.platforms),
    )


def _as_json(name: str, standing: Standing) -> dict[str, Any]:
    host, gets = standing.delivery.host, standing.delivery.gets
    platform = Platform.parse(host.system.tag)
    library = {"manylinux": "glibc", "musllinux": "musl"}.get(platform.system, platform.system)
    since = f" {dotted(platform.oldest)}+" if platform.oldest else ""
    return {
        "package": name,
        "tier": host.tier.name,
        "python": python_of(host),
        "platform": host.system.tag,
        "system": f"{library}{since} {host.architecture or ''}".strip(),
        "version": gets and str(gets.name.version),
        "gets": gets and (gets.label if gets.name.is_wheel else "sdist"),
        "file": gets and gets.filename,
        "contains": list(map(str, gets.contains if gets else ())),
        "gap": standing.gap and standing.gap.problem.value,
        "note": standing.note or None,
    }


def _gets(host: dict[str, Any]) -> str:
    contains = f" ({', '.join(host['contains'])})" if host["contains"] else ""
    return f"{host['version']} {host['gets']}{contains}" if host["gets"] else "nothing"


def _print(hosts: Sequence[dict[str, Any]], gaps: Sequence[dict[str, Any]]) -> None:
    rows = (
        [
            *(host[key] for key in ("package", "tier", "python", "system")),
            _gets(host),
            f"GAP: {host['gap']}" if host["gap"] else host["note"] or "",
        ]
        for host in hosts
    )
    print_table(["PACKAGE", "TIER", "PYTHON", "SYSTEM", "GETS", ""], rows)
    for gap in gaps:
        release = " ".join(filter(None, [gap["package"], gap["version"]]))
        print(printable(f"\n{release}: {gap['message']}. Run:\n  {gap['command']}"))
