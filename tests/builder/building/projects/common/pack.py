"""A build backend with no requirements, and a script that packs `*.so` into dist/."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

DIST_INFO = "probe-1.0.dist-info"


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    env = os.environ | {"INCLUDE": "-I" + sysconfig.get_path("include"), **(config_settings or {})}
    subprocess.run(["sh", "-e", "build.sh"], env=env, check=True)
    return pack(Path(wheel_directory))


def pack(folder):
    libraries = sorted(Path().glob("*.so"))
    python = "cp" + sysconfig.get_config_var("py_version_nodot")
    platform = sysconfig.get_platform().replace("-", "_")
    tag = f"{python}-{python}-{platform}" if libraries else "py3-none-any"
    members = {library.name: library.read_bytes() for library in libraries} | {
        "probe_data.py": "",
        f"{DIST_INFO}/METADATA": "Metadata-Version: 2.1\nName: probe\nVersion: 1.0\n",
        f"{DIST_INFO}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    members[f"{DIST_INFO}/RECORD"] = "".join(f"{n},,\n" for n in [*members, f"{DIST_INFO}/RECORD"])
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"probe-1.0-{tag}.whl", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path(archive.filename).name


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
