"""`tierwheel status`"""

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builder.inputs.recipes import values
from builder.inputs.recipes.loader import find_recipe, load_recipe
from builder.inputs.recipes.model import Package
from builder.inputs.recipes.targets import LINUX, Target
from builder.inputs.sources.locations import Download
from builder.publishing.api import IndexApi
from builder.publishing.remedies import remedy
from builder.toolchain.interpreters import find_interpreter, version_of
from tierwheel.console import CommandParser, print_json, print_table, printable
from tierwheel.errors import UsageError
from tierwheel.index.client import NotOnIndex, connect
from tierwheel.index.options import add_index_arguments
from tierwheel.requirements import read_requirements
from tierwheel.status.gaps import Row, Survey, Wish
from tierwheel.tiers import X86_64, tiers_for
from tierwheel.wheels.tags import Platform


def main(argv: list[str]) -> int:
    args = _parse(argv)
    recipe = _find(args.recipe)
    packages = (
        {canonicalize_name(each.name): each for each in load_recipe(recipe)} if recipe else {}
    )
    pins = read_requirements(args.requirement)
    api = IndexApi(connect(args))
    build_flags = ["--glibc", args.glibc] if args.glibc else []
    build_flags += [word for python in args.python if recipe for word in ("--python", python)]
    index_flags = ["--index", api.client.access.root] if args.index else []

    hosts, gaps = [], {}
    for name in sorted({*packages, *pins} or api.project_names()):
        package = packages.get(canonicalize_name(name))
        survey = _survey(api, name, package, _wish(args, package, pins.get(name, SpecifierSet())))
        if not (packages or pins or survey.published.files or survey.published.overlay):
            continue  # The index lists a public project that has a block.
        for row in survey.rows():
            hosts.append(_row_as_json(name, row))
            if row.gap and (name, row.gap) not in gaps:
                place = (str(recipe), package) if package else None
                gaps[name, row.gap] = {
                    "package": name,
                    "version": row.gap.version and str(row.gap.version),
                    "problem": row.gap.problem.value,
                    "message": row.gap.message,
                    "command": remedy(row.gap, survey, place, build_flags, index_flags),
                }
    if args.json:
        print_json({"hosts": hosts, "gaps": list(gaps.values())})
    else:
        _print(hosts, list(gaps.values()))
    return int(bool(gaps))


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
        help="what hosts ask for",
    )
    add("--python", action="append", default=[], help="a version that hosts have; may be repeated")
    add("--glibc", metavar="VERSION", help="the oldest that hosts have, such as 2.28")
    add_index_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
    if args.glibc is not None and not re.fullmatch(r"2\.[0-9]{1,2}", args.glibc):
        parser.error(f"--glibc is a version such as 2.28, not {args.glibc!r}")
    if not all(map(str.strip, args.python)):
        parser.error("--python is a version such as 3.12")
    return args


def _find(given: Path | None) -> Path | None:
    if given and not given.is_dir():
        return given
    if not (found := find_recipe(given or Path())) and given:
        raise UsageError(f"there is no recipe in {given}. Check the path")
    return found


def _wish(args: argparse.Namespace, package: Package | None, versions: SpecifierSet) -> Wish:
    target, python = Target.host(), find_interpreter(None)
    platforms = [tag.platform for tag in python.tags]
    here = next((tag for tag in platforms if Platform.parse(tag).oldest), platforms[0])
    wish, glibc = Wish(python.version, here, versions), args.glibc
    if package:
        settings = package.settings(target)
        tiers = tuple(tier for tier in settings.tiers if tier in tiers_for(target.architecture))
        pythons = tuple(map(version_of, settings.python))
        wish = replace(wish, tiers=tiers, pythons=pythons, platform=settings.platform_tag)
        wish = replace(wish, multi=settings.multi and target == Target(LINUX, X86_64))
        glibc = glibc or settings.glibc
    if args.python:
        wish = replace(wish, pythons=tuple(map(version_of, values.pythons(args.python))))
    tag = f"manylinux_{glibc.replace('.', '_')}_{target.architecture}" if glibc else wish.platform
    return replace(wish, platform=tag)


def _survey(api: IndexApi, name: str, package: Package | None, wish: Wish) -> Survey:
    published, files = api.published(name), []
    # Asking for a private name that is not hosted yet would send it upstream.
    if published.files or not package or isinstance(package.source, Download):
        with suppress(NotOnIndex):
            files = api.client.files_of(name)
    return Survey(published, files, wish)


def _row_as_json(name: str, row: Row) -> dict[str, Any]:
    kind, gets = row.kind, row.gets
    return {
        "package": name,
        "tier": kind.tier.name,
        "python": kind.python,
        "platform": kind.platform,
        "system": kind.system,
        "version": gets and str(gets.name.version),
        "gets": gets and (gets.label if gets.name.is_wheel else "sdist"),
        "file": gets and gets.filename,
        "contains": list(map(str, gets.contains if gets else ())),
        "gap": row.gap and row.gap.problem.value,
        "note": row.note or None,
    }


def _gets(host: dict[str, Any]) -> str:
    contains = f" ({', '.join(host['contains'])})" if host["contains"] else ""
    return f"{host['version']} {host['gets']}{contains}"


def _print(hosts: Sequence[dict[str, Any]], gaps: Sequence[dict[str, Any]]) -> None:
    rows = (
        [
            *(host[key] for key in ("package", "tier", "python", "system")),
            _gets(host) if host["gets"] else "nothing",
            f"GAP: {host['gap']}" if host["gap"] else host["note"] or "",
        ]
        for host in hosts
    )
    print_table(["PACKAGE", "TIER", "PYTHON", "SYSTEM", "GETS", ""], rows)
    for gap in gaps:
        release = " ".join(filter(None, [gap["package"], gap["version"]]))
        print(printable(f"\n{release}: {gap['message']}. Run:\n  {gap['command']}"))
