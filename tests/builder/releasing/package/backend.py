"""A build backend with no requirements, for one extension module that is named as its project."""

import os
import shlex
import subprocess
import sysconfig
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

PROJECT = tomllib.loads(Path("pyproject.toml").read_text())["project"]
NAME, VERSION = PROJECT["name"], PROJECT["version"]
METADATA = f"Metadata-Version: 2.2\nName: {NAME}\nVersion: {VERSION}\n"
MODULE = NAME + sysconfig.get_config_var("EXT_SUFFIX")


def build_sdist(sdist_directory, config_settings=None):
    path = Path(sdist_directory, f"{NAME}-{VERSION}.tar.gz")
    with tarfile.open(path, "w:gz") as archive, tempfile.NamedTemporaryFile("w") as metadata:
        print(METADATA, file=metadata, flush=True)
        archive.add(metadata.name, f"{NAME}-{VERSION}/PKG-INFO")
        for name in PROJECT.get("description", "backend.py module.c pyproject.toml").split():
            archive.add(name, f"{NAME}-{VERSION}/{name}")
    return path.name


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    return pack(wheel_directory, {MODULE: compile_module().read_bytes()})


def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    return pack(wheel_directory, {f"{NAME}.pth": str(compile_module().parent)})


def compile_module():
    compiler, include = shlex.split(os.environ.get("CC", "cc")), sysconfig.get_path("include")
    defined = [f'-DNAME="{NAME}"', f"-DINIT=PyInit_{NAME}", f"-I{include}"]
    subprocess.run([*compiler, "-O2", "-fPIC", *defined, "-c", "module.c"], check=True)
    subprocess.run([*compiler, "-shared", "module.o", "-o", MODULE], check=True)
    return Path(MODULE).absolute()


def pack(folder, members):
    python, info = (
        "cp" + sysconfig.get_config_var("py_version_nodot"),
        f"{NAME}-{VERSION}.dist-info",
    )
    tag = f"{python}-{python}-{os.environ.get('PLATFORM', 'linux_x86_64')}"
    members[f"{info}/METADATA"] = METADATA
    members[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n"
    members[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*members, f"{info}/RECORD"])
    with zipfile.ZipFile(path := Path(folder, f"{NAME}-{VERSION}-{tag}.whl"), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path.name
