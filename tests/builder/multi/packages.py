"""Tiny compiled packages whose code says which tier it was compiled for."""

import json
import sys
import sysconfig
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from tests.support.cpus import emulator
from tests.support.programs import program, run
from tests.support.wheels import make_wheel

TIERS = ("baseline", "avx2", "avx512")
MARCH = {"baseline": "x86-64", "sse4": "x86-64-v2", "avx2": "x86-64-v3", "avx512": "x86-64-v4"}
EXTENSION = sysconfig.get_config_var("EXT_SUFFIX")

# The arithmetic gives each tier instructions of its own, which a lower CPU cannot run.
LIBRARY = """
volatile float factor = 3;
const char *tier(void) { return factor * factor + factor > 1 ? TIER : ""; }
"""
MODULE = """
#define Py_LIMITED_API 0x030b0000
#include <Python.h>
const char *tier(void);
static PyObject *call(PyObject *self, PyObject *none) { return PyUnicode_FromString(tier()); }
static PyMethodDef methods[] = {{"tier", call, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", 0, -1, methods};
PyMODINIT_FUNC PyInit__core(void) { return PyModule_Create(&module); }
"""


def compiled(source, tier, *options, needs=None, label=None):
    """A shared library, or with -pie a program. `needs` are libraries by their file names."""
    return _compiled(source, tier, options, tuple((needs or {}).items()), label or tier)


@cache
def _compiled(source, tier, options, needs, label):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in needs:
            Path(folder, name).write_bytes(content)
        run(
            *(program("gcc"), "-xc", "-", "-O1", "-fPIC", f"-march={MARCH[tier]}", "-o", "out"),
            *(f'-DTIER="{label}"', f"-I{sysconfig.get_path('include')}", "-Wl,-rpath-link,."),
            *(options if "-pie" in options else ("-shared", *options)),
            *("-L.", *(f"-l:{name}" for name, _ in needs)),
            input=source,
            cwd=folder,
        )
        return Path(folder, "out").read_bytes()


def module(tier, label=None):
    return compiled(LIBRARY + MODULE, tier, label=label)


def with_module(tier):
    return {f"demo/_core{EXTENSION}": module(tier)}


def make_tiers(folder, files_of=with_module, tiers=TIERS, name="demo", **options):
    """`files_of` gives a tier's members."""
    options = {"marker": {"audit": {"verdict": "clean"}}} | options
    return [
        make_wheel(
            folder, name, tier=tier, files={f"{name}/__init__.py": ""} | files_of(tier), **options
        )
        for tier in tiers
    ]


def members_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def unpacked(folder, *wheels):
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    return folder


def evaluate(folder, code, cpu=None, python=sys.executable, **env):
    """Runs `code`, which ends in an expression, on an emulated CPU of that tier or else here."""
    *statements, expression = code.split("; ")
    script = "; ".join(["import json", *statements, f"print(json.dumps({expression}))"])
    start = emulator(cpu) if cpu else []
    return json.loads(run(*start, python, "-Bc", script, cwd=folder, env=env).stdout)
