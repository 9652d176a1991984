"""What `configure` writes: Tierwheel's own settings, and lines in pip's, uv's and netrc's files."""

import json
from collections.abc import Mapping, Set
from pathlib import Path
from typing import NamedTuple

from client_plugin.configuring.edits import (
    Edit,
    append_line,
    read_text,
    set_line,
    set_uv_index,
    take_back,
    write_text,
)
from client_plugin.installers import uv_settings
from tierwheel.errors import TierwheelError
from tierwheel.http.credentials import netrc_path, read_netrc
from tierwheel.index.access import IndexAccess
from tierwheel.index.netrc import netrc_line
from tierwheel.python import pip_settings
from tierwheel.settings import config_path


class FileChange(NamedTuple):
    # pip, uv or netrc
    tool: str
    path: Path
    edit: Edit
    is_new_file: bool


def save_settings(values: Mapping[str, str]) -> None:
    text = read_text(config_path())
    for key, value in values.items():
        text, _ = set_line(text, None, key, f"{key} = {json.dumps(value)}")
    write_text(config_path(), text, private=True)


class InstallerFiles:
    """Edits are made in memory, on the files as they were before any earlier `configure`."""

    def __init__(self) -> None:
        self.journal = config_path().with_name("undo.json")
        self.earlier = self._read_journal()
        self.changes: list[FileChange] = []
        self.texts = {old.path: take_back(read_text(old.path), old.edit) for old in self.earlier}

    def point(self, tools: Set[str], access: IndexAccess, view: str) -> None:
        if "pip" in tools:
            path = pip_settings.user_file()
            line = f"index-url = {view}"
            self._add("pip", path, *set_line(self._text(path), "global", "index-url", line))
        if "uv" in tools:
            path = uv_settings.user_file()
            self._add("uv", path, *set_uv_index(self._text(path), view, path))
        if tools and access.token and not self._netrc_has(access):
            path = netrc_path()
            self._add("netrc", path, *append_line(self._text(path), netrc_line(access)))

    def write(self) -> None:
        # Until every file is written, the journal can take back the old lines and the new.
        self._write_journal(self.earlier + self.changes)
        created = {change.path for change in self.earlier if change.is_new_file}
        secret = {change.path for change in self.changes if change.tool == "netrc"}
        for path, text in self.texts.items():
            if not text.strip() and (path in created or not path.exists()):
                path.unlink(missing_ok=True)
            else:
                write_text(path, text, private=path in secret)
        self._write_journal(self.changes)

    def rivals(self, view: str) -> list[str]:
        """Settings that still bring another index in. Ask after `write`."""
        found = []
        for change in self.changes:
            if change.tool == "uv":
                found += uv_settings.rivals(self.texts[change.path], change.path)
            elif change.tool == "pip":
                now = pip_settings.read_pip_settings()
                harmless = {"index-url": view, "extra-index-url": None, "no-index": None}
                keys = [key for key, value in harmless.items() if now.get(key) != value]
                found += [f"pip's `{key}` (see `pip config debug`)" for key in keys]
        return found

    def _netrc_has(self, access: IndexAccess) -> bool:
        path, host = netrc_path(), access.host
        entries = read_netrc()
        if entries is None and path.exists():
            raise TierwheelError(f"{path} is not a netrc file that pip can read. Fix or remove it")
        if not entries or host not in entries.hosts or host not in self._text(path).split():
            return False
        if entries.hosts[host][2] != access.token:
            raise TierwheelError(
                f"{path} holds another password for {host}, and netrc has room for one a host. "
                "Remove that entry, or use `tierwheel run`"
            )
        return True

    def _text(self, path: Path) -> str:
        return self.texts.get(path.absolute(), read_text(path))

    def _add(self, tool: str, path: Path, text: str, edit: Edit) -> None:
        path = path.absolute()
        was_created = any(old.path == path and old.is_new_file for old in self.earlier)
        self.changes.append(FileChange(tool, path, edit, was_created or not path.exists()))
        self.texts[path] = text

    def _read_journal(self) -> list[FileChange]:
        try:
            return [
                FileChange(tool, Path(path), Edit(*edit), is_new_file)
                for tool, path, edit, is_new_file in json.loads(read_text(self.journal) or "[]")
            ]
        except (ValueError, TypeError) as error:
            raise TierwheelError(
                f"{self.journal} is damaged. Remove it, and any line of pip's and uv's settings "
                "that names the index"
            ) from error

    def _write_journal(self, changes: list[FileChange]) -> None:
        if changes:
            write_text(self.journal, json.dumps(changes, default=str), private=True)
        else:
            self.journal.unlink(missing_ok=True)
