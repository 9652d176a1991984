"""Reads an upload's multipart form, with its files going straight to disk.

Starlette's parser has no limit for files, and one for fields that long READMEs pass.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from index_server.catalog.distributions import parse_filename
from index_server.errors import BadRequest, TooLarge
from index_server.storage.interface import CHUNK_BYTES, Store
from index_server.storage.spool import Spool

FILE_FIELD = "content"
MAX_FILES = 500
MAX_FIELDS = 10_000
# For all that is not a file: a README travels as a field.
MAX_FIELD_BYTES = 16 * 1024**2


class Form:
    def __init__(self, store: Store, max_file_size: int, cleanup: ExitStack) -> None:
        self.files: list[tuple[str, Spool]] = []
        self.is_complete = False
        self._fields: defaultdict[str, list[bytearray]] = defaultdict(list)
        self._store = store
        self._max_file_size = max_file_size
        self._cleanup = cleanup
        self._parts = 0
        self._header_name = self._header_value = self._disposition = b""
        self._target: Spool | bytearray = bytearray()

    def values(self, field: str) -> list[str]:
        return [value.decode(errors="replace").strip() for value in self._fields[field] if value]

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header_name,
                "on_header_value": self._on_header_value,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": self._on_part_data,
                "on_end": self._on_end,
            },
        )

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def _on_header_end(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition = self._header_value
        self._header_name = self._header_value = b""

    def _on_headers_finished(self) -> None:
        options = parse_options_header(self._disposition)[1]
        self._disposition = b""
        field = options.get(b"name", b"").decode(errors="replace")
        self._parts += 1
        if self._parts > MAX_FIELDS:
            raise TooLarge(f"the form has more than {MAX_FIELDS:,} fields. Send fewer")
        if field != FILE_FIELD:
            self._target = bytearray()
            self._fields[field].append(self._target)
            return
        if len(self.files) == MAX_FILES:
            raise TooLarge(f"one publish takes at most {MAX_FILES} files. Send them in parts")
        filename = options.get(b"filename", b"").decode(errors="replace")
        parse_filename(filename)
        self._target = self._cleanup.enter_context(Spool(self._store))
        self.files.append((filename, self._target))

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        if isinstance(self._target, bytearray):
            self._target += data[start:end]
        elif self._target.size + end - start > self._max_file_size:
            raise file_too_large(self.files[-1][0], self._max_file_size)
        else:
            self._target.write(data[start:end])

    def _on_end(self) -> None:
        self.is_complete = True


def file_too_large(subject: str, limit: int) -> TooLarge:
    return TooLarge(
        f"{subject} is above this index's limit of {limit:,} bytes for a file. "
        "Make it smaller, or raise the index's --max-file-size"
    )


@asynccontextmanager
async def read_form(request: Request, store: Store, max_file_size: int) -> AsyncIterator[Form]:
    """The form's files are removed at the end of the block."""
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        raise BadRequest(f"an upload is multipart/form-data, with each file in `{FILE_FIELD}`")
    with ExitStack() as cleanup:
        form = Form(store, max_file_size, cleanup)
        received = 0
        try:
            parser = form.parser(options[b"boundary"])
            async for batch in _batches(request):
                received += await asyncio.to_thread(parser.write, batch)
                if received - sum(spool.size for _, spool in form.files) > MAX_FIELD_BYTES:
                    raise TooLarge(
                        f"the form's fields are above the limit of {MAX_FIELD_BYTES >> 20} MiB. "
                        "Shorten the description"
                    )
        except FormParserError as error:
            raise BadRequest("the upload is not a valid multipart form. Send it again") from error
        if not form.is_complete:
            raise BadRequest("the upload was cut off. Send it again")
        if not form.files:
            raise BadRequest(f"the upload has no file. Send each in the field `{FILE_FIELD}`")
        yield form


async def _batches(request: Request) -> AsyncIterator[bytes]:
    """Each batch costs a trip to a thread, so small chunks are joined."""
    batch = bytearray()
    async for chunk in request.stream():
        batch += chunk
        if len(batch) >= CHUNK_BYTES:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)
