"""`tierwheel release`"""

import argparse
import os
import sys
import tempfile
import textwrap
from functools import partial
from pathlib import Path

import msgspec

from builder.bench.arguments import add_budget_argument
from builder.building.cache import WheelCache
from builder.building.planning.jobs import select_packages
from builder.cache import add_cache_argument, choose_cache
from builder.inputs.recipes import values
from builder.inputs.recipes.loader import load_recipe, recipe_at
from builder.inputs.recipes.locking import OUTPUT_FOLDER
from builder.releasing.building import Workshop
from builder.releasing.plan import with_project
from builder.releasing.release import Options, Step, release
from builder.releasing.summary import Summary
from builder.toolchain.processes import CommandFailed, Runner, ending_like_ctrl_c
from tierwheel.console import CommandParser, print_json, print_table, printable, progress
from tierwheel.errors import UsageError
from tierwheel.index.client import IndexClient, connect
from tierwheel.index.options import add_index_arguments

_COLUMNS = ("package", "version", "python", "outcome", "reason")


def main(argv: list[str]) -> int:
    args = _parse(argv)
    if not (recipe := recipe_at(args.recipe)):
        raise UsageError(
            "there is no recipe here. Go to the project, or have `tierwheel optimize` write one"
        )
    packages, client = load_recipe(recipe), connect(args)
    # Downloads look there for the index and its token. No command that is run inherits either.
    os.environ["TIERWHEEL_INDEX"] = client.access.root
    os.environ["TIERWHEEL_TOKEN"] = client.access.token or ""
    cache, packages = WheelCache(choose_cache(args.cache_dir)), with_project(packages, recipe)
    output = args.output or packages[0].folder / OUTPUT_FOLDER / "release"
    options = Options(
        steps=[Step(args.step)] if args.step else list(Step),
        packages=[package.name for package in select_packages(packages, args.package)],
        pythons=values.pythons(args.python) if args.python else (),
        again=[package.name for package in args.again and select_packages(packages, args.again)],
        is_dry_run=args.dry_run,
        command=partial(_command, args, client),
    )
    with ending_like_ctrl_c(), tempfile.TemporaryDirectory(prefix="tierwheel-") as scratch:
        runner = Runner(Path(scratch, "log"), announce=progress)
        workshop = Workshop(output, client, cache, runner, args.budget)
        try:
            summary = release(packages, options, workshop, partial(_report, args.json))
        except CommandFailed as failure:
            failure.show_output()
            raise
    summary.raise_failures()
    return int(args.dry_run and summary.has_work)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser(
        "tierwheel release",
        "Build what the index lacks of a recipe, for each Python of the fleet. Time it against\n"
        "stock, publish what gains, and update the lock. It is safe to repeat.",
        "tierwheel release\ntierwheel release --step build --python 3.12    # one of many runners",
    )
    add = parser.add_argument
    add("recipe", nargs="?", type=Path, metavar="RECIPE", help="default: ./tierwheel.toml")
    add("--dry-run", action="store_true", help="change nothing, and exit with 1 if there is work")
    steps = [step.value for step in Step]
    add("--step", choices=steps, help="only this one. `publish` runs no package's code")
    add("--python", action="append", help="build only for this one of the fleet; may be repeated")
    add("--package", action="append", default=[], help="build only this one; may be repeated")
    add("--again", action="append", default=[], metavar="PACKAGE", help="build it in any case")
    add("-o", "--output", type=Path, metavar="DIR", help="default: optimized/release")
    add_budget_argument(parser, "for timing one package")
    add_index_arguments(parser)
    add_cache_argument(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
    if not all(map(str.strip, args.python or ())):
        parser.error("--python is a version such as 3.12")
    if sys.platform != "linux":
        parser.error("it times on Linux alone. Elsewhere, use `tierwheel build` and `publish`")
    return args


def _command(args: argparse.Namespace, client: IndexClient, name: str, *words: str) -> str:
    if args.recipe:
        words += (str(args.recipe),) if name == "release" else ("--recipe", str(args.recipe))
    if args.output and name == "release":
        words += ("-o", str(args.output))
    return client.command(name, *words)


def _report(as_json: bool, summary: Summary) -> None:
    rows = [[getattr(row, column) for column in _COLUMNS] for row in summary.rows]
    lines = [""] * bool(rows) + list(summary.lines())
    if as_json:
        found = {"packages": summary.rows, "saved": summary.figure, **summary.to_json()}
        print_json(msgspec.to_builtins(found))
    else:
        if rows:
            print_table([column.upper() for column in _COLUMNS], rows)
        print(printable("\n".join(lines)), flush=True)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        text = printable("\n".join([*("  ".join(row).strip() for row in rows), *lines]))
        with Path(path).open("a", encoding="utf-8") as file:
            # As an indented block, in which no name or reason can turn into markup.
            file.write(f"### Tierwheel\n\n{textwrap.indent(text, '    ')}\n\n")
