"""How the token reaches an installer."""

from pathlib import Path

from tierwheel.http.credentials import TOKEN_USER, netrc_path, read_netrc
from tierwheel.index.access import IndexAccess


def netrc_line(access: IndexAccess) -> str:
    return f"machine {access.host} login {TOKEN_USER} password {access.token}\n"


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
