"""A store in an S3 bucket, where conditional writes are the only coordination."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from index_server.errors import Unavailable
from index_server.storage.disk import disk_errors
from index_server.storage.interface import (
    CHUNK_BYTES,
    MAX_LISTED,
    PROBE_PREFIX,
    ChangedBlob,
    Chunks,
    LostRace,
    MissingBlob,
    Store,
    StoreEntry,
    check_document_size,
)
from index_server.storage.s3_client import Clients, chunks_of, code_of, outages, status_of
from tierwheel.errors import UsageError

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

SIGNED_URL_SECONDS = 600

_TRANSFER = TransferConfig(
    max_concurrency=4, multipart_threshold=32 * 1024**2, preferred_transfer_client="classic"
)
_LOST = HTTPStatus.PRECONDITION_FAILED
# A write of the same key is running, or the server limits writes to one key.
_BUSY = (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
_PROBES = 3


class S3Store(Store):
    spool_folder: Path | None = None

    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        if not self._bucket:
            raise UsageError(f"{url!r} names no bucket. Write s3://BUCKET/PREFIX")
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        self._clients = Clients()
        self._reader, self._writer = self._clients.reader, self._clients.writer
        self._signer: S3Client | None = None
        self._making_signer = threading.Lock()
        self._honours_conditions = self._lists_at_once = False

    def __str__(self) -> str:
        return self._url

    def read(self, key: str) -> tuple[bytes, str] | None:
        with outages(), suppress(self._reader.exceptions.NoSuchKey):
            response = self._reader.get_object(**self._at(key))
            with closing(response["Body"]):
                check_document_size(key, response["ContentLength"])
                return b"".join(chunks_of(response)), response["ETag"]
        return None

    def version_of(self, key: str) -> str | None:
        with outages():
            try:
                return self._reader.head_object(**self._at(key))["ETag"]
            except ClientError as error:
                if status_of(error) != HTTPStatus.NOT_FOUND:
                    raise
        return None

    def versions(self, prefix: str) -> dict[str, str] | None:
        self.check_writable()
        return self._listed(prefix) if self._lists_at_once else None

    def swap(self, key: str, content: bytes, expected: str | None) -> str:
        self.check_writable()
        with outages():
            status, version = self._write_if(key, content, expected)
        if status != HTTPStatus.OK:
            raise LostRace(key)
        return version

    def put(self, key: str, spooled: Path) -> None:
        self.check_writable()
        with disk_errors("the index's folder for incoming files"), outages():
            if (size := spooled.stat().st_size) >= _TRANSFER.multipart_threshold:
                self._writer.upload_file(str(spooled), Config=_TRANSFER, **self._at(key))
                return
            # upload_file starts a pool of threads, which costs more than a small file does.
            with spooled.open("rb") as file:
                body = file.read() if size <= CHUNK_BYTES else file
                self._writer.put_object(Body=body, **self._at(key))

    def chunks(self, key: str, start: int = 0, stop: int | None = None) -> Chunks:
        request = self._at(key)
        if start or stop:
            request["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
        with outages():
            try:
                response = self._reader.get_object(**request)
            except ClientError as error:
                if code_of(error) == "NoSuchKey":
                    raise MissingBlob(key) from None
                if status_of(error) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    raise ChangedBlob(key) from None
                raise
            with closing(response["Body"]):
                if stop and response["ContentLength"] != stop - start:
                    raise ChangedBlob(key)
                yield from chunks_of(response)

    def signed_url(self, key: str, filename: str, public_url: str | None = None) -> str | None:
        naming = {"ResponseContentDisposition": f'attachment; filename="{filename}"'}
        with outages():
            if self._signer is None:
                region = self._region()
                with self._making_signer:  # A boto3 session is for one thread at a time.
                    self._signer = self._signer or self._clients.signer(region, public_url)
            return self._signer.generate_presigned_url(
                "get_object", self._at(key) | naming, ExpiresIn=SIGNED_URL_SECONDS
            )

    def entries(self, prefix: str) -> Iterator[StoreEntry]:
        pages = self._writer.get_paginator("list_objects_v2")
        with outages():
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                for found in page.get("Contents", []):
                    if not found["Key"].endswith("/"):  # Consoles make such keys for folders.
                        key = found["Key"].removeprefix(self._prefix)
                        modified = datetime.fromisoformat(str(found["LastModified"]))
                        yield StoreEntry(key, found["Size"], modified)

    def delete(self, key: str) -> None:
        with outages():
            self._writer.delete_object(**self._at(key))

    def check_writable(self) -> None:
        # A write whose reply is lost is sent again, and fails its own condition. So one probe can
        # fail by chance, though none can pass by chance.
        if not (self._honours_conditions or any(self._probe() for _ in range(_PROBES))):
            raise Unavailable(
                "this S3 server ignores or mistakes conditional writes (If-Match, If-None-Match), "
                "so two writers could lose each other's files. Use one that honours them"
            )
        self._honours_conditions = True

    def _probe(self) -> bool:
        key = PROBE_PREFIX + uuid.uuid4().hex

        def write(expected: str | None) -> int:
            for _ in range(5):
                status, _version = self._write_if(key, uuid.uuid4().bytes, expected)
                if status not in _BUSY:
                    return status
                time.sleep(1)
            raise Unavailable("the S3 store is too busy to take a write. Try again")

        with outages():
            try:
                statuses = [write(None), write(None), write(f'"{"0" * 32}"')]
                statuses.append(write(self.version_of(key)))
            except ClientError as error:
                if status_of(error) != HTTPStatus.NOT_IMPLEMENTED:
                    raise
                statuses = []
        with suppress(Unavailable):
            # Some servers list a write only later. Their listings must not vouch for a page.
            self._lists_at_once = self._listed(key) == {key: self.version_of(key)}
        with suppress(Unavailable):  # Servers need no right to delete: gc takes what is left.
            self.delete(key)
        return statuses == [HTTPStatus.OK, _LOST, _LOST, HTTPStatus.OK]

    def _listed(self, prefix: str) -> dict[str, str] | None:
        with outages():
            page = self._reader.list_objects_v2(
                Bucket=self._bucket, Prefix=self._prefix + prefix, MaxKeys=MAX_LISTED
            )
        if page.get("IsTruncated"):
            return None
        found = page.get("Contents", [])
        return {each["Key"].removeprefix(self._prefix): each.get("ETag", "") for each in found}

    def _write_if(self, key: str, content: bytes, expected: str | None) -> tuple[int, str]:
        """The status, and the new version if it wrote."""
        request = self._at(key)
        request |= {"IfNoneMatch": "*"} if expected is None else {"IfMatch": expected}
        try:
            return HTTPStatus.OK, self._writer.put_object(Body=content, **request)["ETag"]
        except ClientError as error:
            status = status_of(error)
            # Amazon's answer to If-Match once the key is gone.
            if expected and status == HTTPStatus.NOT_FOUND and code_of(error) != "NoSuchBucket":
                return _LOST, ""
            if status not in (_LOST, *_BUSY):
                raise
            return status, ""

    def _region(self) -> str | None:
        """boto3 follows a bucket to its own region, but a client with a signed URL cannot."""
        if not self._clients.is_amazon:
            return None
        answer = self._reader.head_bucket(Bucket=self._bucket)["ResponseMetadata"]
        return answer["HTTPHeaders"].get("x-amz-bucket-region")

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}
