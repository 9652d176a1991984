"""Where the token comes from, and how it reaches an installer."""

import argparse
import netrc
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from tierwheel.index_access import TOKEN_USER, IndexAccess


def find_access(args: argparse.Namespace) -> IndexAccess:
    """Tierwheel's own settings come first, then netrc. The keyring waits for a 401."""
    access = IndexAccess.from_arguments(args)
    return (
        access if access.token else IndexAccess.parse(access.root, netrc_password(host_of(access)))
    )


def host_of(access: IndexAccess) -> str:
    return urlsplit(access.root).hostname or ""


def netrc_path() -> Path:
    if chosen := os.environ.get("NETRC"):
        return Path(chosen)
    windows_spelling = Path.home() / "_netrc"
    return windows_spelling if windows_spelling.is_file() else Path.home() / ".netrc"


def netrc_password(host: str) -> str | None:
    entries = read_netrc()
    entry = entries and entries.authenticators(host)
    return entry[2] if entry else None


def read_netrc() -> netrc.netrc | None:
    """pip ignores a file that it cannot read, too."""
    try:
        return netrc.netrc(netrc_path())
    except (OSError, UnicodeError, netrc.NetrcParseError):
        return None


def netrc_line(access: IndexAccess) -> str:
    return f"machine {host_of(access)} login {TOKEN_USER} password {access.token}\n"


def lend_token(access: IndexAccess, scratch: Path) -> dict[str, str]:
    """The variables that give pip and uv the token, through a private copy of the user's netrc.

    A token in the index URL would not do: pip repeats that URL in the arguments of the
    pip that it starts to install build requirements.
    """
    if not access.token:
        return {}
    theirs = netrc_path().read_bytes() if read_netrc() else b""
    ours = netrc_line(access).encode()
    path = scratch / "netrc"
    path.touch(mode=0o600)
    # A blank line ends a macro, and the last entry for a host is the one that counts.
    path.write_bytes(theirs + b"\n\n" + ours)
    return {"NETRC": str(path)}


def with_keyring_token(access: IndexAccess) -> IndexAccess:
    services = (access.root, access.root.rstrip("/"), urlsplit(access.root).netloc)
    token = next(filter(None, map(_ask_keyring, services)), None)
    return IndexAccess.parse(access.root, token)


def _ask_keyring(service: str) -> str | None:
    try:
        import keyring
    except ImportError:
        if program := shutil.which("keyring"):
            command = [program, "get", service, TOKEN_USER]
            answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
            return answer.stdout.decode(errors="replace").strip() or None
        return None
    with suppress(Exception):  # Each back end fails in its own way when it is locked or absent.
        credential = keyring.get_credential(service, None)
        return credential.password if credential else keyring.get_password(service, TOKEN_USER)
    return None
