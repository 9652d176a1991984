"""A recipe with a `lock`: where its project lies, and which source the lock gives a package."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.version import Version

from builder.inputs.recipes.model import Package, Project
from builder.inputs.recipes.targets import Target
from builder.inputs.sources.locations import Download, Folder, Location, parse_location
from tierwheel.errors import UsageError
from tierwheel.locks.model import Facts, LockedPackage

# Below the project's root: what `optimize` and `release` write.
OUTPUT_FOLDER = "optimized"


def joining(project: Project, package: Package) -> Package:
    """A package may be built for an older glibc than the fleet's, and never for a newer one."""
    ours, fleets = package.settings(Target.host()).glibc, project.settings.glibc
    if ours and fleets and Version(ours) > Version(fleets):
        package = package.with_changes({"glibc": fleets})
    return replace(package, project=project, source=in_project(package.source, project.root))


def own_location(locked: LockedPackage, root: Path) -> Location | None:
    """The folder or repository of a workspace member, or of a path or git dependency."""
    place = locked.source
    if place.startswith("git+"):
        return parse_location(place, root)
    folder = root / (unquote(urlsplit(place).path) if place.startswith("file:") else place)
    return in_project(Folder(folder.resolve()), root) if place and folder.is_dir() else None


def in_project(location: Location, root: Path) -> Location:
    """The project's root may be a package itself, and our output is no part of its source."""
    outputs = frozenset({root.resolve() / OUTPUT_FOLDER})
    return replace(location, outputs=outputs) if isinstance(location, Folder) else location


def as_locked(package: Package, facts: Facts) -> Package | None:
    """With the source that the lock has for such a host. None if that host does not install it."""
    if not package.project or not package.follows_lock:
        return package
    lock, root = package.project.lock, package.folder
    if not (named := lock.named(package.name)):
        raise UsageError(
            f"{lock.path.name} does not have {package.name}. Take it out of the recipe, or add it "
            "to the project"
        )
    for locked in (each for each in lock.for_host(facts, with_optional=True) if each in named):
        if not locked.source and not locked.release:
            raise UsageError(
                f"{lock.path.name} does not pin {locked.name}. Give it a version with =="
            )
        source: Location = Download(Requirement(locked.requirement), locked)
        if locked.source:
            source = own_location(locked, root) or parse_location(locked.source, root)
        inside = locked.subdirectory if locked.source else package.subdirectory
        return replace(package, source=source, version=locked.version or None, subdirectory=inside)
    return None
