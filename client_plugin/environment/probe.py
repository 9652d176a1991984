"""A script for the interpreter that is served, which may be as old as Python 3.7.

Run with -S, it sets up the import path as usual but executes no installed code:
a package of the wrong tier would kill it.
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
    folders = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
    return {
        "absent": [folder for folder in folders if folder not in sys.path],
        "prefix": sys.prefix,
        "path": sys.path,
        "user_base": site.getuserbase(),
        "user_site": site.getusersitepackages(),
    }


def borrow_packaging(folder: str) -> None:
    """Makes Tierwheel's copy importable, and nothing that lies beside it."""
    package = type(sys)("packaging")
    package.__path__ = [folder]
    sys.modules["packaging"] = package


def abilities() -> "dict[str, object]":
    """pip's copy of `packaging` stands in where this Python is too old for Tierwheel's."""
    from importlib import import_module

    names = ("packaging.tags", "packaging.markers")
    try:
        tags, markers = [import_module(name) for name in names]
    except (ImportError, SyntaxError, TypeError, AttributeError):
        tags, markers = [import_module("pip._vendor." + name) for name in names]
    return {"tags": list(map(str, tags.sys_tags())), "markers": markers.default_environment()}


if __name__ == "__main__":
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):  # noqa: PTH120
        del sys.path[0]
    set_up_path()
    if sys.argv[1:]:
        borrow_packaging(sys.argv[1])
    print(ascii(abilities() if sys.argv[1:] else layout()))
