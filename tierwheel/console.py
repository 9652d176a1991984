"""How every command reads its arguments and talks to its user."""

import argparse
import re
import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn

from tierwheel.errors import UsageError

TOKEN_PREFIX = "tw_"


class CommandParser(argparse.ArgumentParser):
    """Shows an example under --help, and leaves bad usage to the one error handler."""

    def __init__(self, prog: str, description: str | None = None, example: str = "") -> None:
        super().__init__(
            prog=prog,
            description=description,
            epilog="example:\n  " + "\n  ".join(example.splitlines()) if example else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            # An abbreviation that works today would break when a later release adds a flag.
            allow_abbrev=False,
        )

    def add_json_flag(self) -> None:
        self.add_argument("--json", action="store_true", help="print the result as JSON")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def printable(text: str) -> str:
    """Hide tokens and URL passwords, and disarm control characters."""
    text = re.sub(r"://[^/\s]+@", "://****@", text)
    text = re.sub(TOKEN_PREFIX + r"[0-9a-f]{32,}", "****", text)
    text = re.sub(r"\beyJ[\w-]{12}[\w.-]*", "****", text)  # A JWT: this is {" in base64.
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def progress(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    progress(f"warning: {message}")


def print_json(result: object) -> None:
    import json  # Imported here to keep `detect` quick to start.

    print(json.dumps(result, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = [header, *([printable(" ".join(cell.split())) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
