"""A store in an S3 bucket, where conditional writes are the only coordination."""

import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from index_server.errors import Unavailable
from index_server.storage.interface import (
    CHUNK_BYTES,
    PROBE_PREFIX,
    Chunks,
    Entry,
    LostRace,
    MissingBlob,
    Store,
)
from tierwheel.errors import UsageError

SIGNED_URL_SECONDS = 600


_CLIENT = Config(
    connect_timeout=3,
    read_timeout=60,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=64,
    signature_version="s3v4",
    # Many compatible servers refuse the newer checksums that boto3 adds unasked.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
# Pages wait for these reads, and an outage must become a 503 within pip's own 15 seconds.
_IMPATIENT = Config(read_timeout=4, retries={"mode": "standard", "total_max_attempts": 2})
_TRANSFER = TransferConfig(max_concurrency=4, multipart_threshold=32 * 1024**2)
_LOST = HTTPStatus.PRECONDITION_FAILED
# A write of the same key is running, or the server limits writes to one key.
_BUSY = (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)


class S3Store(Store):
    spool_folder: Path | None = None

    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        if not self._bucket:
            raise UsageError(f"{url!r} names no bucket. Write s3://BUCKET/PREFIX")
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        try:
            session = boto3.Session()
            self._client = session.client("s3", config=_CLIENT)
            self._reader = session.client("s3", config=_CLIENT.merge(_IMPATIENT))
        except (BotoCoreError, ValueError) as error:
            raise UsageError(f"the AWS settings cannot be used ({error}). Correct them") from error

    def __str__(self) -> str:
        return self._url

    def read(self, key: str) -> tuple[bytes, str] | None:
        with _outages(), suppress(self._reader.exceptions.NoSuchKey):
            response = self._reader.get_object(**self._at(key))
            return response["Body"].read(), response["ETag"]
        return None

    def version_of(self, key: str) -> str | None:
        with _outages():
            try:
                return self._reader.head_object(**self._at(key))["ETag"]
            except ClientError as error:
                if _status(error) != 404:
                    raise
        return None

    def swap(self, key: str, content: bytes, expected: str | None) -> None:
        self.check_writable()
        with _outages():
            if self._write_if(key, content, expected) != HTTPStatus.OK:
                raise LostRace(key)

    def put(self, key: str, spooled: Path) -> None:
        self.check_writable()
        with _outages():
            if spooled.stat().st_size < _TRANSFER.multipart_threshold:
                # upload_file starts a pool of threads, which costs more than a small file does.
                with spooled.open("rb") as body:
                    self._client.put_object(Body=body, **self._at(key))
            else:
                self._client.upload_file(str(spooled), Config=_TRANSFER, **self._at(key))

    def chunks(self, key: str, start: int = 0, stop: int | None = None) -> Chunks:
        request = self._at(key)
        if start or stop:
            request["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
        with _outages():
            try:
                body = self._client.get_object(**request)["Body"]
            except self._client.exceptions.NoSuchKey:
                raise MissingBlob(key) from None
            with closing(body):
                yield from body.iter_chunks(CHUNK_BYTES)

    def signed_url(self, key: str, filename: str) -> str | None:
        naming = {"ResponseContentDisposition": f'attachment; filename="{filename}"'}
        with _outages():
            return self._client.generate_presigned_url(
                "get_object", self._at(key) | naming, ExpiresIn=SIGNED_URL_SECONDS
            )

    def entries(self, prefix: str) -> Iterator[Entry]:
        pages = self._client.get_paginator("list_objects_v2")
        with _outages():
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                for found in page.get("Contents", []):
                    if not found["Key"].endswith("/"):  # Consoles make such keys for folders.
                        key = found["Key"].removeprefix(self._prefix)
                        yield Entry(key, found["Size"], found["LastModified"])

    def delete(self, key: str) -> None:
        with _outages():
            self._client.delete_object(**self._at(key))

    def check_writable(self) -> None:
        if not self._honours_conditions:
            raise Unavailable(
                "this S3 server ignores or mistakes conditional writes (If-Match, If-None-Match), "
                "so two writers could lose each other's files. Use one that honours them"
            )

    @cached_property
    def _honours_conditions(self) -> bool:
        key = PROBE_PREFIX + uuid.uuid4().hex

        def probe(expected: str | None) -> int:
            for _ in range(5):
                if (status := self._write_if(key, uuid.uuid4().bytes, expected)) not in _BUSY:
                    return status
                time.sleep(1)
            raise Unavailable("the S3 store is too busy to take a write. Try again")

        with _outages():
            try:
                statuses = [probe(None), probe(None), probe(f'"{"0" * 32}"')]
                statuses.append(probe(self.version_of(key)))
            except ClientError as error:
                if _status(error) != HTTPStatus.NOT_IMPLEMENTED:
                    raise
                statuses = []
        with suppress(Unavailable):  # Servers need no right to delete: gc takes what is left.
            self.delete(key)
        return statuses == [HTTPStatus.OK, _LOST, _LOST, HTTPStatus.OK]

    def _write_if(self, key: str, content: bytes, expected: str | None) -> int:
        request = self._at(key)
        request |= {"IfNoneMatch": "*"} if expected is None else {"IfMatch": expected}
        try:
            self._client.put_object(Body=content, **request)
        except ClientError as error:
            if _status(error) not in (_LOST, *_BUSY):
                raise
            return _status(error)
        return HTTPStatus.OK

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}


def _status(error: ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


@contextmanager
def _outages() -> Iterator[None]:
    """Names the kind of failure alone: boto3's own text has keys and signed URLs in it."""
    try:
        yield
    except (BotoCoreError, Boto3Error, ClientError) as error:
        cause = type(error).__name__
        if isinstance(error, ClientError):
            cause = error.response["Error"].get("Code", cause)
        raise Unavailable(
            f"the S3 store failed ({cause}). Try again; if it lasts, check the bucket, its "
            "policy, AWS_ENDPOINT_URL and the AWS credentials"
        ) from error
