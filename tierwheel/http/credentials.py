"""The places where pip looks for a password: netrc and the keyring."""

import netrc
import os
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from tierwheel.console import warn
from tierwheel.processes import ask

# The user name that installers and uploaders send beside a token.
TOKEN_USER = "__token__"
# Time enough to type the password of a locked keyring.
KEYRING_SECONDS = 30


def netrc_path() -> Path:
    if chosen := os.environ.get("NETRC"):
        return Path(chosen)
    spellings = [Path.home() / ".netrc", Path.home() / "_netrc"]
    return next(filter(Path.exists, spellings), spellings[0])


def read_netrc() -> netrc.netrc | None:
    """pip ignores a file that it cannot read, too."""
    try:
        return netrc.netrc(netrc_path())
    except (OSError, UnicodeError, RuntimeError, netrc.NetrcParseError):
        return None


def netrc_login(host: str) -> tuple[str, str] | None:
    entries = read_netrc()
    entry = entries and entries.authenticators(host)
    return (entry[0], entry[2]) if entry else None


def keyring_login(url: str, user: str | None = None) -> tuple[str, str] | None:
    services = (url, url.rstrip("/"), urlsplit(url).netloc)
    logins = filter(None, (_ask_keyring(service, user) for service in services))
    found: list[tuple[str, str] | None] = []
    # A back end cannot be interrupted, so one that never answers is left behind.
    asking = threading.Thread(target=lambda: found.append(next(logins, None)), daemon=True)
    asking.start()
    asking.join(KEYRING_SECONDS)
    if asking.is_alive():
        warn(f"the keyring did not answer in {KEYRING_SECONDS} seconds. Unlock it, or set a token")
    return found[0] if found else None


def _ask_keyring(service: str, user: str | None) -> tuple[str, str] | None:
    name, password = user or TOKEN_USER, None
    try:
        import keyring
    except ImportError:
        if program := shutil.which("keyring"):
            command = [program, "get", service, name]
            with suppress(OSError, subprocess.TimeoutExpired):
                answer = ask(command, KEYRING_SECONDS)
                password = answer.stdout.decode(errors="replace").strip()
    else:
        with suppress(Exception):  # Each back end fails in its own way when it is locked or absent.
            if credential := keyring.get_credential(service, user):
                return credential.username, credential.password
            password = keyring.get_password(service, name)
    return (name, password) if password else None
