"""Publishes the running Tierwheel and the client's dependencies, so that hosts can install them.

They are packed again from what is installed, which needs no network and no source.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from packaging.utils import NormalizedName

from index_server.catalog.distributions import Distribution
from index_server.catalog.hosted import HostedProjects
from index_server.catalog.overlays import Publisher
from index_server.maintenance.importing import Imported, read_distribution
from index_server.names import CLIENT
from index_server.options import Options
from index_server.storage.interface import Store
from tierwheel.wheels.writer import RecordingWriter

# The packages of each project. The client is last, so that it is never offered without the rest.
PROJECTS = {
    NormalizedName("packaging"): ["packaging"],
    NormalizedName("py-cpuinfo"): ["cpuinfo"],
    NormalizedName("urllib3"): ["urllib3"],
    CLIENT: ["tierwheel", "client_plugin", "builder", "index_server"],
}
# Every Python 3 takes this tag, and last of all. So a copy never has the name of its original,
# whose hash is in lock files, and never wins over it.
_TAG = "py30-none-any"


def add_client(store: Store, by: str) -> Imported:
    found, hosted = Imported(), HostedProjects(store, Options())
    for project in PROJECTS:
        manifest = hosted.repository.read(project).value
        version = distribution(project).version
        copies = [f for f in manifest.files if f.version == version and _TAG in f.filename]
        with ExitStack() as scratch:
            wheel = _pack(project, len(copies), store, scratch)
            if any(copy.content.sha256 == wheel.sha256 and not copy.deleted for copy in copies):
                found.existing.append(wheel.filename)
                continue
            # Code can change under one version, and installers prefer the higher build.
            wheel = _pack(project, len(copies) + 1, store, scratch)
            # Hosting a dependency must not hide upstream's files from those who get them now.
            overlay = True if manifest.admits_upstream and project != CLIENT else None
            found.added += hosted.publish([wheel], Publisher(by, overlay))
    return found


def _pack(project: NormalizedName, build: int, store: Store, scratch: ExitStack) -> Distribution:
    stem = f"{project.replace('-', '_')}-{distribution(project).version}"
    path = Path(scratch.enter_context(TemporaryDirectory()), f"{stem}-{build}-{_TAG}.whl")
    headers = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {_TAG}\nBuild: {build}\n"
    with ZipFile(path, "w") as archive:
        writer = RecordingWriter(archive)
        for name, content in [*sorted(_code_of(project)), *sorted(_metadata_of(project, stem))]:
            writer.write(name, content)
        writer.write(f"{stem}.dist-info/WHEEL", f"{headers}Generator: tierwheel\n".encode())
        writer.finish(f"{stem}.dist-info/RECORD")
    return read_distribution(store, path, scratch)


def _code_of(project: NormalizedName) -> Iterator[tuple[str, bytes]]:
    """Found by import, since the RECORD of an editable install lists no code."""
    for package in PROJECTS[project]:
        folder = Path(str(files(package)))
        for path in folder.rglob("*"):
            name = path.relative_to(folder.parent)
            if path.is_file() and not any(re.match(r"\.|__pycache__", p) for p in name.parts):
                yield name.as_posix(), path.read_bytes()


def _metadata_of(project: NormalizedName, stem: str) -> Iterator[tuple[str, bytes]]:
    """Without what an installer added, which could name a path or a URL with its password."""
    for file in distribution(project).files or ():
        folder, _, name = file.as_posix().partition("/")
        if folder.endswith(".dist-info") and re.match(
            r"(?i)metadata|entry_points|licen[cs]e", name
        ):
            yield f"{stem}.dist-info/{name}", file.read_binary()
