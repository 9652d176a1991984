"""Finds out what the installer has just compiled, and notes in each package what it is for."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from client_plugin.environment.installed import Installed
from client_plugin.environment.local_build import LocalBuild
from client_plugin.environment.record import recorded_files
from client_plugin.installers.child import exit_code
from client_plugin.installers.compiling import tier_flags
from client_plugin.installers.installation import Installation
from client_plugin.installers.programs import Uv
from client_plugin.installers.requirements import InstallRequest
from client_plugin.replacing.catalogue import Catalogue
from client_plugin.replacing.rules import same_version
from tierwheel.console import warn
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError

# An entry of the wrappers' journal.
Call = dict[str, Any]
# uv builds in its cache, in a folder that is named after the project.
_IN_UV_CACHE = re.compile(r"/sdists-v\d+/(?:pypi|index/\w+)/([\w.-]+)/")


def just_compiled(
    installed: Mapping[str, Installed], since: float, catalogue: Catalogue
) -> list[Installed]:
    """Only on Linux does the tag tell. Elsewhere it is a wheel that the index does not have."""
    return [
        package
        for package in installed.values()
        if (package.has_local_tag or (package.is_compiled and sys.platform != "linux"))
        and not package.tier
        and package.installed_at >= since
        and not _came_as_a_wheel(package, catalogue)
    ]


def _came_as_a_wheel(package: Installed, catalogue: Catalogue) -> bool:
    if package.direct_url:
        return str(package.direct_url.get("url")).endswith(".whl")
    files = same_version(package, catalogue.files(package.project))
    return any(file.name.tags & package.tags for file in files)


def note_builds(
    packages: Sequence[Installed], installation: Installation, request: InstallRequest
) -> None:
    calls = _calls(installation)
    unseen = [package for package in packages if not _links_of(package, calls)]
    if unseen and isinstance(installation, Uv) and installation.holds_builds(request):
        # uv may have taken them from its cache, where any host may have put them.
        forget_builds(unseen, installation)
        again = [f"--reinstall-package={package.project}" for package in unseen]
        variables = installation.build_variables(request)
        with installation.start([*request.words, *again], variables, sys.stderr.fileno()) as child:
            if exit_code(child):
                raise TierwheelError(f"uv could not compile {unseen[0]} anew. Its message is above")
        calls = _calls(installation)
    for package in packages:
        _judge(package, calls, installation, request).write(package.dist_info)


def forget_builds(packages: Sequence[Installed], installation: Installation) -> None:
    """Take them out of uv's cache, and with them whatever else it has compiled in this install."""
    if not isinstance(installation, Uv) or "no-cache" in installation.arguments.typed:
        return
    projects = {package.project for package in packages}
    projects.update(_IN_UV_CACHE.findall(json.dumps(_calls(installation))))
    if not projects:
        return
    names = " ".join(sorted(projects))
    # Under --link-mode=symlink, the installed files are the cache's.
    if any((package.dist_info / "WHEEL").is_symlink() for package in packages):
        warn(f"uv's cache keeps its build of {names}. Do not share that cache")
        return
    with installation.forget(sorted(projects)) as child:
        if exit_code(child):
            raise TierwheelError(
                "uv's cache keeps a build that a host with an older CPU could take from it. "
                f"Run: uv cache clean {names}"
            )


def _judge(
    package: Installed, calls: list[Call], installation: Installation, request: InstallRequest
) -> LocalBuild:
    if sys.platform != "linux":
        return LocalBuild(None, "builds are held to a tier on Linux alone")
    if not installation.holds_builds(request):
        return LocalBuild(host_tier(), "an install with an editable package is left as it is")
    links = _links_of(package, calls)
    if not links:
        # A ready wheel from --find-links looks the same.
        cpu = None if request.has_local_sources else host_tier()
        return LocalBuild(
            cpu, "some of its code did not pass through Tierwheel's compiler wrappers"
        )
    if flags := _flags_above(_sources_of(links, calls), installation):
        return LocalBuild(host_tier(), f"its build sets {' '.join(flags)}")
    return LocalBuild(installation.build_tier)


def _calls(installation: Installation) -> list[Call]:
    return [json.loads(path.read_bytes()) for path in installation.scratch.glob("journal/*.json")]


def _links_of(package: Installed, calls: list[Call]) -> list[Call]:
    """The calls that made its libraries. None, unless the wrappers saw all of them being made."""
    files = recorded_files(package.dist_info)
    libraries = {_stem(path.name) for path in files if ".so" in path.suffixes}
    links = [call for call in calls if call["links"] and libraries & _stems(call["outputs"])]
    made = {path for call in calls for path in call["outputs"]}
    objects = {path for call in links if not _is_rusts(call) for path in call["inputs"]}
    is_seen = libraries <= _stems(made) and all(path.endswith(".a") for path in objects - made)
    return links if is_seen else []


def _sources_of(links: list[Call], calls: list[Call]) -> list[Call]:
    """Those links and their objects' calls. An archive could hold any object of this install."""
    inputs = {path for call in links for path in call["inputs"]}
    has_archive = any(path.endswith(".a") for path in inputs) or any(map(_is_rusts, links))
    return links + [
        call
        for call in calls
        if not call["links"] and (has_archive or not inputs.isdisjoint(call["outputs"]))
    ]


def _flags_above(calls: list[Call], installation: Installation) -> list[str]:
    # Imported here, since most installs compile nothing.
    from tierwheel.compilers.instruction_sets import Ceiling

    flags = tier_flags(installation.build_tier)
    ceilings = {call["program"]: Ceiling(call["program"], flags, os.environ) for call in calls}
    found = (ceilings[call["program"]].flags_above(call["arguments"]) for call in calls)
    return sorted(set().union(*found))


def _is_rusts(link: Call) -> bool:
    return any(word.endswith(".rlib") for word in link["arguments"])


def _stems(paths: Iterable[str]) -> set[str]:
    return {_stem(Path(path).name) for path in paths if ".so" in Path(path).suffixes}


def _stem(name: str) -> str:
    """Builds rename a library after they link it: libfast-1a2b.so to fast.abi3.so."""
    return re.split(r"[.-]", name)[0].removeprefix("lib")
