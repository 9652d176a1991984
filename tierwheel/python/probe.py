"""A script for another interpreter, which may be as old as Python 3.7.

Run with -S, it sets up the import path as usual but executes no installed code:
a package of the wrong tier would kill it. Its arguments: a question, and where `packaging` is.
"""

import os
import site
import sys


def set_up_path() -> None:
    def do_nothing(*_: object) -> None:
        pass

    # `exec` is how `site` runs the import lines of .pth files.
    for name in ("exec", "execsitecustomize", "execusercustomize"):
        setattr(site, name, do_nothing)
    site.main()


def layout() -> "dict[str, object]":
    set_up_path()
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return {
        "absent": [folder for folder in folders if folder not in sys.path],
        "prefix": sys.prefix,
        "path": sys.path,
        "user_base": site.getuserbase(),
        "user_site": site.getusersitepackages(),
    }


def build() -> "dict[str, object]":
    import sysconfig

    get = sysconfig.get_config_var
    return {
        "base": getattr(sys, "_base_executable", sys.executable),
        "version": sys.version_info[:3],
        "has_no_gil": bool(get("Py_GIL_DISABLED")),
        "kind": [sys.implementation.name, sysconfig.get_platform(), sys.maxsize],
        "identity": repr([sys.version, sysconfig.get_platform(), get("SOABI"), get("CFLAGS")]),
        "variables": {name: get(name) for name in ("CC", "CXX", "CFLAGS") if get(name)},
    }


def abilities() -> "dict[str, object]":
    """Empty where this Python is too old for Tierwheel's `packaging`."""
    try:
        from packaging import markers, tags
    except (ImportError, SyntaxError, TypeError, AttributeError):
        return {}
    return {"tags": list(map(str, tags.sys_tags())), "markers": markers.default_environment()}


if __name__ == "__main__":
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):  # noqa: PTH120
        del sys.path[0]
    # Tierwheel's copy becomes importable, and nothing that lies beside it.
    sys.modules["packaging"] = type(sys)("packaging")
    sys.modules["packaging"].__path__ = [sys.argv[2]]
    print(ascii(globals()[sys.argv[1]]()))
