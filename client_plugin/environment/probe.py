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
    return {
        "prefix": sys.prefix,
        "path": sys.path,
        "user_base": site.getuserbase(),
        "user_site": site.getusersitepackages(),
    }


def abilities(packaging_folder: str) -> "dict[str, object]":
    """Borrows Tierwheel's `packaging`, or pip's copy where this Python is too old for that."""
    from importlib import import_module

    package = type(sys)("packaging")
    package.__path__ = [packaging_folder]
    sys.modules["packaging"] = package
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
    print(ascii(abilities(sys.argv[1]) if sys.argv[1:] else layout()))
