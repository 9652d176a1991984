"""`tierwheel rollback`"""

import argparse
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.inputs.recipes.loader import load_recipe, recipe_at
from builder.inputs.recipes.model import Project
from builder.optimizing.pins import project_here
from builder.releasing.rollback import last_recalled, latest_build
from builder.releasing.summary import Summary
from tierwheel.console import CommandParser, print_json, printable
from tierwheel.errors import TierwheelError
from tierwheel.index.client import connect
from tierwheel.index.options import add_index_arguments
from tierwheel.index.pages import one_line
from tierwheel.index.published import PublishedProject
from tierwheel.tiers import parse_tier
from tierwheel.wheels.specifiers import version_in


def main(argv: list[str]) -> int:
    args = _parse(argv)
    recipe = recipe_at(args.recipe)
    project = load_recipe(recipe)[0].project if recipe else project_here(())
    published = (client := connect(args)).published(args.name)
    chosen = {
        version: last_recalled(published, version)
        if args.undo
        else latest_build(published, version, args.tier, args.reason)
        for version in ([args.version] if args.version else _versions(published, project))
    }
    if not (chosen := {version: files for version, files in chosen.items() if files}):
        what = "rolled back" if args.undo else f"{args.tier or 'built'} by Tierwheel"
        raise TierwheelError(
            f"the index has no wheel of {args.package} that is {what}. "
            f"See `{client.command('list', args.name)}`"
        )
    action, changed = "unyank" if args.undo else "recall", []
    for version, files in chosen.items():
        body = {"files": files, "reason": args.reason}
        after = client.change(args.name, "releases", str(version), action, body=body)
        changed += [file.filename for file in after.files if file.recalled != args.undo]
    for filename in () if args.json else changed:
        print(printable(f"{'offered' if args.undo else 'withdrawn'}  {filename}"), flush=True)
    summary, named = Summary(project), [str(args.recipe)] if args.recipe else []
    # Never this command again: a second --undo would undo an earlier rollback.
    again = client.command("release", *named, "--step", "lock")
    by_hand = f"uv lock --refresh-package {args.name}"
    summary.update_lock([args.name], client, again if recipe else by_hand)
    summary.tell_hosts({args.name: str(max(chosen))}, client.access)
    if args.json:
        print_json({"files": changed, **summary.to_json()})
    else:
        if not project:
            print(f"No lock is updated. In each project with one, run: {again}")
        print(printable("\n".join(summary.lines())))
        if not args.undo:
            print(
                "An old lock can still get it from an installer's cache. To prevent that, run "
                f"`uv cache clean {args.name}` or `pip cache purge` there."
            )
    summary.raise_failures()
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser(
        "tierwheel rollback",
        "Withdraw the latest build of a package, so that its downloads fail, and point the\n"
        "project's lock at the earlier build or at stock. `release` does not bring it back.",
        "tierwheel rollback pillow --reason 'wrong colours'\ntierwheel rollback pillow --undo",
    )
    add = parser.add_argument
    add("package", metavar="PACKAGE", help="a name, or NAME==VERSION (default: the locked one)")
    action = parser.add_mutually_exclusive_group(required=True).add_argument
    action("--reason", metavar="TEXT", help="installers show it")
    action("--undo", action="store_true", help="take back the last rollback")
    add("--tier", type=parse_tier, help="this tier alone, with the multi wheel that holds it")
    add("--recipe", type=Path, help="it names the lock (default: ./tierwheel.toml)")
    add_index_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
    name, _, version = args.package.partition("==")
    args.name, args.reason = canonicalize_name(name.strip()), one_line(args.reason or "")
    if args.undo and args.tier:
        parser.error("--undo takes back the last rollback whole. Leave out --tier")
    if not args.undo and not args.reason:
        parser.error("--reason is empty. Say why, for those whose installs will fail")
    args.version = version_in(version)
    if version and not args.version:
        parser.error(f"{version!r} is not a version. Write one such as 1.17.3")
    return args


def _versions(published: PublishedProject, project: Project | None) -> set[Version]:
    """The locked ones, or else the newest that has a wheel of ours."""
    named = project.lock.named(published.name) if project else []
    locked = {each.release for each in named if each.release}
    built = [Version(file.version) for file in published.files if file.listed.name.claim.tier]
    return locked or set(sorted(built)[-1:])
