"""Toolchains from conda-forge, fetched once, and a small channel of the tests' own."""

import hashlib
import io
import json
import tarfile

from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.targets import Target
from builder.toolchain.fetched import fetch_toolchain
from tests.support.downloads import CACHE, USER_ENVIRONMENT


def lend_toolchain(cache, glibc, libraries=(), python=None):
    """Links it into a test's cache. That for 2.17 has Fortran, so two toolchains cover it all."""
    channel = USER_ENVIRONMENT.get("TIERWHEEL_CHANNEL") or "conda-forge"
    settings = Settings(glibc=glibc, libraries=libraries, channel=channel)
    toolchain = fetch_toolchain(settings, Target.host(), python, glibc == "2.17", CACHE / "builder")
    (cache / "toolchains").mkdir(parents=True, exist_ok=True)
    for prefix in filter(None, (*toolchain.prefixes, toolchain.python)):
        if not (link := cache / "toolchains" / prefix.folder.name).exists():
            link.symlink_to(prefix.folder)
    return toolchain


def make_channel(folder, *packages):
    """Each is a name, a version and what it depends on. It holds a header and a licence."""
    listed = {}
    for subdir in ("noarch", "linux-64"):
        (folder / subdir).mkdir(parents=True)
    for name, version, *depends in packages:
        index = {"name": name, "version": version, "build": "0", "build_number": 0}
        index |= {"depends": depends, "license": "MIT", "subdir": "linux-64"}
        header = f"include/{name}.h"
        members = {
            header: f'#define LIBRARY "{name} {version}"\n',
            "info/index.json": json.dumps(index),
            "info/files": header,
            "info/licenses/COPYING": f"The licence of {name}",
        }
        path = folder / "linux-64" / f"{name}-{version}-0.tar.bz2"
        with tarfile.open(path, "w:bz2") as archive:
            for member, text in members.items():
                info = tarfile.TarInfo(member)
                info.size = len(text)
                archive.addfile(info, io.BytesIO(text.encode()))
        listed[path.name] = index | {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    (folder / "linux-64" / "repodata.json").write_text(json.dumps({"packages": listed}))
    (folder / "noarch" / "repodata.json").write_text('{"packages": {}}')
    return folder
