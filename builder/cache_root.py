"""Where builds and audits keep what they need not do twice."""

import argparse
import os
import sys
from pathlib import Path

from tierwheel.settings import setting


def add_cache_argument(parser: argparse.ArgumentParser) -> None:
    default = "default: TIERWHEEL_CACHE_DIR, or ~/.cache/tierwheel"
    parser.add_argument("--cache-dir", metavar="DIR", help=default)


def cache_root(flag: str | None) -> Path:
    if chosen := setting("cache-dir", flag):
        return Path(chosen).expanduser().resolve()
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or Path.home() / ".cache").resolve() / "tierwheel"
