"""How boto3 is set up for the store, and what its failures mean."""

import base64
import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

import boto3
import botocore.session
import urllib3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from index_server.errors import Unavailable
from index_server.storage.interface import CHUNK_BYTES, Chunks
from tierwheel.errors import UsageError

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

CONNECT_SECONDS = 3.0
# Of silence. An outage must become a 503 within pip's own 15 seconds.
READ_SECONDS, READ_ATTEMPTS = 3.0, 2
WRITE_SECONDS, WRITE_ATTEMPTS = 8.0, 3
# For each chunk of an answer, so that a trickle ends as a stall does.
TRICKLE_SECONDS = 30.0

_COMMON = Config(
    max_pool_connections=64,
    signature_version="s3v4",
    parameter_validation=False,
    # Many compatible servers refuse the newer checksums that boto3 adds unasked.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class Clients:
    def __init__(self) -> None:
        core = botocore.session.Session()
        # Times stay text: parsing them takes most of a listing's time, and few are ever read.
        core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        region = os.environ.get("AWS_REGION") or None
        self._session = boto3.Session(botocore_session=core, region_name=region)
        self.reader = self._timed(READ_SECONDS, READ_ATTEMPTS)
        self.reader.meta.events.register("after-call.s3.GetObject", _keep_stream)
        # For listings too, which take S3 longer than a read.
        self.writer = self._timed(WRITE_SECONDS, WRITE_ATTEMPTS)
        for operation in ("PutObject", "UploadPart"):
            self.writer.meta.events.register(f"before-call.s3.{operation}", _add_md5)
        self.writer.meta.events.register_last("before-call.s3", _send_at_once)

    @property
    def is_amazon(self) -> bool:
        return self.reader.meta.endpoint_url.endswith((".amazonaws.com", ".amazonaws.com.cn"))

    def signer(self, region: str | None, public_url: str | None) -> "S3Client":
        """Left alone, boto3 signs URLs of Amazon's global host, which newer regions refuse."""
        style: Any = {"addressing_style": "virtual", "us_east_1_regional_endpoint": "regional"}
        config = Config(s3=style) if self.is_amazon and not public_url else Config()
        return self._client(config, region_name=region, endpoint_url=public_url)

    def _timed(self, seconds: float, attempts: int) -> "S3Client":
        return self._client(
            Config(
                connect_timeout=CONNECT_SECONDS,
                read_timeout=seconds,
                retries={"mode": "standard", "total_max_attempts": attempts},
            )
        )

    def _client(self, config: Config, **place: Any) -> "S3Client":
        try:
            client: S3Client = self._session.client("s3", config=_COMMON.merge(config), **place)
        except (BotoCoreError, ValueError) as error:
            raise UsageError(f"the AWS settings cannot be used ({error}). Correct them") from error
        return client


def chunks_of(response: Any) -> Chunks:
    """The body of a GET. boto3's own `read` waits for all that it asks for, however slow."""
    stream: urllib3.BaseHTTPResponse = response["Stream"]
    left = response["ContentLength"]
    try:
        while left:
            deadline, pieces, wanted = monotonic() + TRICKLE_SECONDS, [], min(CHUNK_BYTES, left)
            while wanted:
                if not (piece := stream.read1(wanted)) or monotonic() > deadline:
                    raise urllib3.exceptions.TimeoutError
                pieces.append(piece)
                wanted, left = wanted - len(piece), left - len(piece)
            yield b"".join(pieces)
        stream.drain_conn()
    finally:
        stream.close()
        stream.release_conn()


def status_of(error: ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


def code_of(error: ClientError) -> str:
    return error.response["Error"].get("Code") or type(error).__name__


@contextmanager
def outages() -> Iterator[None]:
    """Names the kind of failure alone: boto3's own text has keys and signed URLs in it."""
    try:
        yield
    except (BotoCoreError, Boto3Error, ClientError, urllib3.exceptions.HTTPError) as error:
        cause = code_of(error) if isinstance(error, ClientError) else type(error).__name__
        raise Unavailable(
            f"the S3 store failed ({cause}). Try again; if it lasts, check the bucket, its "
            "policy, AWS_ENDPOINT_URL and the AWS credentials"
        ) from error


def _keep_stream(http_response: Any, parsed: dict[str, Any], **_: object) -> None:
    parsed["Stream"] = http_response.raw


def _add_md5(params: dict[str, Any], **_: object) -> None:
    """A bucket with Object Lock takes no write without a checksum, and every server knows MD5."""
    body, digest = params["body"], hashlib.md5(usedforsecurity=False)
    for chunk in iter(partial(body.read, CHUNK_BYTES), b""):
        digest.update(chunk)
    body.seek(0)
    params["headers"]["Content-MD5"] = base64.b64encode(digest.digest()).decode()


def _send_at_once(params: dict[str, Any], **_: object) -> None:
    """Asking whether a small body is welcome costs more than sending it."""
    if isinstance(params["body"], io.BytesIO):
        params["headers"].pop("Expect", None)
