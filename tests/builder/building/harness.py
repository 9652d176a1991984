"""Makes small projects, builds them, and looks inside their wheels."""

import io
import json
import platform
import re
import shutil
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.support.programs import program, run, tierwheel

PROJECTS = Path(__file__).parent / "projects"
COMPILE = "-O2 -fPIC -shared $INCLUDE probe.c -o probe.so"


def copy_project(name, folder):
    for part in ("common", name):
        shutil.copytree(PROJECTS / part, folder, dirs_exist_ok=True)
    return folder


def write(folder, **files):
    """`recipe` is tierwheel.toml, and `script` is build.sh."""
    for name, text in files.items():
        (folder / {"recipe": "tierwheel.toml", "script": "build.sh"}[name]).write_text(text)
    return folder


def pack_sdist(project, folder):
    folder.mkdir(exist_ok=True)
    with tarfile.open(folder / "probe-1.0.tar.gz", "w:gz") as archive:
        archive.add(project, "probe-1.0")
    return folder / "probe-1.0.tar.gz"


def retagged(wheel, folder):
    """With this host's own tag, its compiler will do for a stock wheel, and nothing is fetched."""
    tag = "manylinux_{}_x86_64".format(platform.libc_ver()[1].replace(".", "_"))
    target = folder / f"{wheel.name.rpartition('-')[0]}-{tag}.whl"
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(target, "w") as archive:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("/WHEEL"):
                content = re.sub(rb"\w*linux\w*", tag.encode(), content)
            archive.writestr(name, content)
    return target


def git(folder, *arguments):
    identity = ["-c", "user.name=Tests", "-c", "user.email=tests@example.invalid"]
    return run(program("git"), *identity, *arguments, cwd=folder).stdout.strip()


def build(*arguments, **options):
    """The reported jobs, by tier."""
    result = tierwheel("build", *arguments, "--json", **options)
    return {job["tier"]: job for job in json.loads(result.stdout)}


def build_one(source, tier, *arguments, **options):
    return Path(build(source, "--tier", tier, *arguments, **options)[tier]["wheel"])


def binaries_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return {name: content for name, content in members.items() if content.startswith(b"\x7fELF")}


def report_of(wheel):
    """What the wheel's own code says that it was compiled for."""
    content = b"".join(binaries_of(wheel).values())
    (report,) = set(re.findall(rb"compiled for ([\w ,]+);", content))
    return report.decode()


def search_paths_of(content):
    tags = ELFFile(io.BytesIO(content)).get_section_by_name(".dynamic").iter_tags()
    return [path for tag in tags if (path := getattr(tag, "runpath", getattr(tag, "rpath", "")))]


def fake_program(folder, name, script):
    path = folder / name
    folder.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def python_built_with(folder, **additions):
    """This Python once more, with words added to its own settings, such as CFLAGS."""
    library = Path(sysconfig.get_path("stdlib"))
    copy = folder / library.relative_to(sys.base_prefix)
    copy.mkdir(parents=True)
    edits = "".join(f"\nbuild_time_vars[{n!r}] += ' {text}'" for n, text in additions.items())
    for entry in library.iterdir():
        if entry.name.startswith("_sysconfigdata"):
            (copy / entry.name).write_text(entry.read_text() + edits)
        elif entry.name not in ("__pycache__", "site-packages"):
            (copy / entry.name).symlink_to(entry)
    (folder / "include").symlink_to(Path(sys.base_prefix, "include"))
    (folder / "bin").mkdir()
    return Path(shutil.copy(Path(sys.executable).resolve(), folder / "bin" / "python"))
