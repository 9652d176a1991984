"""Writes a wheel's members and its RECORD. The same input always gives the same bytes."""

import base64
import csv
import hashlib
import io
import stat
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from tierwheel.wheels.archive import CHUNK_BYTES

_UNIX = 3


class RecordingWriter:
    """Adds members to an archive, and remembers their lines of RECORD."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._rows: list[tuple[str, str, int | str]] = []

    def copy(self, name: str, content: IO[bytes], size: int, mode: int) -> None:
        member = ZipInfo(name)  # Dated 1980-01-01.
        member.compress_type = ZIP_DEFLATED
        member.create_system = _UNIX
        member.external_attr = mode << 16
        member.file_size = size  # Tells zipfile whether the member needs ZIP64.
        digest = hashlib.sha256()
        with self._archive.open(member, "w") as target:
            while chunk := content.read(CHUNK_BYTES):
                digest.update(chunk)
                target.write(chunk)
        encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
        self._rows.append((name, f"sha256={encoded}", member.file_size))

    def write(self, name: str, content: bytes) -> None:
        self.copy(name, io.BytesIO(content), len(content), stat.S_IFREG | 0o644)

    def finish(self, record_name: str) -> None:
        record = io.StringIO()
        csv.writer(record, lineterminator="\n").writerows([*self._rows, (record_name, "", "")])
        self.write(record_name, record.getvalue().encode())
