"""Tells a binary by its first bytes, whatever its name, and reads it."""

import re
from importlib import import_module
from pathlib import Path

from builder.audit.formats.binary import Binary, CannotAudit
from builder.audit.formats.go import go_tier_of

HEAD_BYTES = 4096

# Each is imported when first needed, so that a small audit starts quickly.
_READERS = {"ELF": "elf", "PE": "pe", "Mach-O": "macho"}
_BINARY_SUFFIX = re.compile(r"\.(so(\.\d+)*|pyd|dll|exe|dylib)$", re.IGNORECASE)
_LINKER_SCRIPT = re.compile(rb"\s*(/\*|INPUT|GROUP|OUTPUT_FORMAT)")
# A Java class starts as a universal file does, but its next number is 45 or more.
_MACH_O = re.compile(rb"[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba[\xbe\xbf]\0\0\0[\0-\x1f]")


def format_of(name: str, head: bytes) -> str | None:
    """None for a file that is no binary, and "unknown" for one that only its name says is."""
    if head.startswith(b"\x7fELF"):
        return "ELF"
    if _MACH_O.match(head):
        return "Mach-O"
    if head.startswith(b"MZ") and head.startswith(b"PE\0\0", int.from_bytes(head[60:64], "little")):
        return "PE"
    return "unknown" if _BINARY_SUFFIX.search(name) and not _LINKER_SCRIPT.match(head) else None


def read_binary(path: Path, kind: str) -> Binary | None:
    """None for an object file, which nothing can load."""
    if kind not in _READERS:
        raise CannotAudit("has a binary's name, but is not ELF, PE or Mach-O")
    reader = import_module(f"builder.audit.formats.{_READERS[kind]}")
    with path.open("rb") as file:
        if b"UPX!" in file.read(HEAD_BYTES):
            raise CannotAudit("is packed with UPX")
    try:
        binary: Binary | None = reader.read(path)
        if binary:
            binary.go_tier = go_tier_of(binary)
        return binary
    except CannotAudit:
        raise
    except Exception as error:  # On damaged input, the three parsers raise almost anything.
        raise CannotAudit(f"is cut off or malformed ({str(error)[:100]})") from error
