"""Sets one line of an INI or TOML file so that it can be taken back. The rest stays as it is."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from client_plugin.installers import uv_settings
from tierwheel.errors import TierwheelError
from tierwheel.files import atomic_write

_HEADER = re.compile(r"^\ufeff?[ \t]*\[+[ \t]*([^\]\r\n]*?)[ \t]*\].*\n?", re.MULTILINE)


class Edit(NamedTuple):
    line: str
    replaced: str = ""
    # What had to be put before the line: a line break, a section's header.
    preamble: str = ""


def set_line(text: str, section: str | None, key: str, line: str) -> tuple[str, Edit]:
    """Put `line` in the place of `key`'s. A section of None is the top of the file."""
    newline = _newline(text)
    line += newline
    headers = list(_HEADER.finditer(text))
    header = next((header for header in headers if header[1] == section), None)
    if section and not header:
        preamble = _line_break(text) + (newline if text else "") + f"[{section}]{newline}"
        return text + preamble + line, Edit(line, "", preamble)
    start = header.end() if header else len(text) - len(text.removeprefix("\ufeff"))
    end = next((later.start() for later in headers if later.end() > start), len(text))
    # In INI, a value goes on over the lines that are indented further than its key.
    name = key.replace("-", "[-_]")
    old = re.search(
        rf"(?im)^([ \t]*)[\"']?{name}[\"']?[ \t]*[=:].*\n?(?:\1[ \t]+[^\s#;].*\n?)*",
        text[start:end],
    )
    if old:
        line = old[1] + line
        return text[: start + old.start()] + line + text[start + old.end() :], Edit(line, old[0])
    # With its neighbours' indent, or INI would take them for more of its value.
    neighbour = re.search(r"(?m)^([ \t]*)[^\s#;]", text[start:end])
    line = (neighbour[1] if neighbour else "") + line
    preamble = _line_break(text[:start])
    return text[:start] + preamble + line + text[start:], Edit(line, "", preamble)


def set_uv_index(text: str, view: str, path: Path | None) -> tuple[str, Edit]:
    """In the `[pip]` table, which uv's project commands do not read."""
    edited, edit = set_line(text, "pip", "index-url", f"index-url = {json.dumps(view)}")
    try:
        before = uv_settings.parse(text)
        meant = before | {"pip": before.get("pip", {}) | {"index-url": view}}
        if uv_settings.parse(edited) == meant:
            return edited, edit
    except (ValueError, TypeError):
        pass
    raise TierwheelError(
        f"{path} cannot be edited safely. Check that it is TOML, "
        "and that its pip settings stand under a [pip] header"
    )


def append_line(text: str, line: str) -> tuple[str, Edit]:
    """After a blank line, which in netrc ends a macro."""
    preamble = _line_break(text) + (_newline(text) if text else "")
    return text + preamble + line, Edit(line, "", preamble)


def take_back(text: str, edit: Edit) -> str:
    """A line that the user has changed since is theirs, and stays."""
    before, found, after = text.partition(edit.line)
    if not found:
        return text
    # A header stays if other settings have joined ours under it.
    is_alone = not after.strip() or (after.lstrip().startswith("[") and "[" in edit.preamble)
    return (before.removesuffix(edit.preamble) if is_alone else before) + edit.replaced + after


def read_text(path: Path) -> str:
    """Empty for a missing file. Bytes of any encoding come back unchanged from `write_text`."""
    return path.read_bytes().decode(errors="surrogateescape") if path.is_file() else ""


def write_text(path: Path, text: str, *, private: bool) -> None:
    """All at once, and through a link rather than over it."""
    with atomic_write(path.resolve()) as draft:
        draft.write_bytes(text.encode(errors="surrogateescape"))
        draft.chmod(0o600 if private else path.stat().st_mode if path.exists() else 0o644)


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _line_break(text: str) -> str:
    return _newline(text) if text.removeprefix("\ufeff") and not text.endswith("\n") else ""
