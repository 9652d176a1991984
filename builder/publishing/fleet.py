"""The hosts that a recipe's `python`, `glibc` and `platforms` declare."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from builder.inputs.recipes.model import Project, Settings
from builder.inputs.recipes.targets import LINUX, Target
from builder.toolchain.interpreters import find_interpreter, version_of
from tierwheel.coverage.gaps import python_of
from tierwheel.coverage.hosts import HostKind, plain_host
from tierwheel.coverage.rule import coverage
from tierwheel.errors import TierwheelError
from tierwheel.ranking import ListedFile
from tierwheel.tiers import X86_64
from tierwheel.wheels.tags import Platform


def this_platform() -> str:
    platforms = [tag.platform for tag in find_interpreter(None).tags]
    return next((tag for tag in platforms if Platform.parse(tag).oldest), platforms[0])


def platforms_of(settings: Settings) -> list[str]:
    """The tag of the oldest system of each. With no `glibc`, that is this machine's."""
    here, tags = Target.host(), []
    targets = [Target(each.system, each.architecture or X86_64) for each in settings.platforms]
    for target in targets or [here]:
        if target.system == LINUX and settings.glibc:
            tags.append(f"manylinux_{settings.glibc.replace('.', '_')}_{target.architecture}")
        elif target == here:
            tags.append(settings.platform_tag or this_platform())
        elif target.system == here.system == LINUX:
            tags.append(this_platform().replace(here.architecture, target.architecture))
        else:
            tags.append(target.newest_platform_tag)
    return tags


def hosts_of(settings: Settings) -> list[HostKind]:
    pythons = dict.fromkeys(map(version_of, settings.python))
    return [plain_host(python, tag) for tag in platforms_of(settings) for python in pythons]


def require_installable(project: Project, ours: Sequence[ListedFile] = ()) -> None:
    """Each host must be able to install the lock. For their releases, `ours` replace its files."""
    if found := list(_gaps(project, ours)):
        others = f" ({len(found) - 1} more such gaps)" if found[1:] else ""
        raise TierwheelError(
            f"{found[0]}{others}, so nothing was published. If a public index has that file, serve "
            "it with `tierwheel serve --upstream`. Otherwise lock another version, or take those "
            "hosts out of the recipe"
        )


def _gaps(project: Project, ours: Sequence[ListedFile]) -> Iterator[str]:
    lock, pages = project.lock, defaultdict(list)
    for file in ours:
        pages[f"{file.name.project} {file.name.version}"].append(file)
    # The team's own packages go to every host.
    from_an_index = {f"{p.project} {p.release}" for p in lock.packages if not p.source}
    for host in hosts_of(project.settings):
        described = f"Python {python_of(host)} on {host.system}"
        if not lock.is_for(host.facts):
            yield f"{lock.path.name} has no file for {described}"
            continue
        needed = {release: pages[release] for release in pages.keys() - from_an_index}
        for locked in lock.for_host(host.facts, with_optional=False):
            release = f"{locked.project} {locked.release}"
            if release in pages or lock.states_markers:
                needed[release] = pages.get(release) or list(locked.files)
        for release, files in sorted(needed.items()):
            if files and not next(coverage(files, [host])).gets:
                yield f"{release} would have no file for {described}"
