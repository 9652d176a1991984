"""The multipart form of an upload, read from the disk as it is sent."""

import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from tierwheel.wheels.archive import CHUNK_BYTES


class UploadForm:
    """`files` gives each one's sha256. Their names were parsed, so they need no quoting."""

    def __init__(self, files: Mapping[Path, str], fields: Mapping[str, str]) -> None:
        boundary = uuid.uuid4().hex
        start = f"\r\n--{boundary}\r\nContent-Disposition: form-data; name="
        parts: list[bytes | Path] = [f'{start}"{k}"\r\n\r\n{v}'.encode() for k, v in fields.items()]
        for path, sha256 in files.items():
            parts.append(f'{start}"sha256_digest"\r\n\r\n{sha256}'.encode())
            parts += [f'{start}"content"; filename="{path.name}"\r\n\r\n'.encode(), path]
        self._parts = [*parts, f"\r\n--{boundary}--\r\n".encode()]
        size = sum(len(p) if isinstance(p, bytes) else p.stat().st_size for p in self._parts)
        kind = f"multipart/form-data; boundary={boundary}"
        self.headers = {"Content-Type": kind, "Content-Length": str(size)}

    def __iter__(self) -> Iterator[bytes]:
        for part in self._parts:
            if isinstance(part, bytes):
                yield part
                continue
            with part.open("rb") as file:
                yield from iter(partial(file.read, CHUNK_BYTES), b"")
