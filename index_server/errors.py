"""The index's failures. Each carries the HTTP status, code and headers that a request ends with."""

from collections.abc import Mapping

from tierwheel.errors import TierwheelError


class ServerError(TierwheelError):
    status, code = 500, "internal"
    headers: Mapping[str, str] = {}


class BadRequest(ServerError):
    status, code = 400, "bad_request"


class Unauthorized(ServerError):
    status, code = 401, "unauthorized"
    headers: Mapping[str, str] = {"www-authenticate": 'Basic realm="Tierwheel"'}


class Forbidden(ServerError):
    status, code = 403, "forbidden"


class NotFound(ServerError):
    status, code = 404, "not_found"


class NotAcceptable(ServerError):
    status, code = 406, "not_acceptable"


class Conflict(ServerError):
    status, code = 409, "conflict"


class NameInUse(Conflict):
    """Of a token or a trust rule."""

    code = "name_in_use"


class TooLarge(ServerError):
    status, code = 413, "too_large"


class Damaged(ServerError):
    """One document or blob is not what was written there. The rest of the store can be used."""

    code = "damaged"

    def __str__(self) -> str:
        way_out = "Run `tierwheel store repair` with a backup, as docs/reference/store.md says"
        return f"{self.args[0]}. {way_out}"


class UpstreamFailed(ServerError):
    status, code = 502, "upstream_failed"


class UpstreamBusy(UpstreamFailed):
    """Upstream has asked for a pause, and clients are told the same."""

    code = "upstream_busy"

    def __init__(self, message: str, status: int, retry_after: int) -> None:
        super().__init__(message)
        self.status, self.headers = status, {"retry-after": str(retry_after)}


class Unavailable(ServerError):
    """The store did not answer, so nothing is known. It never means "absent"."""

    status, code = 503, "unavailable"
    headers: Mapping[str, str] = {"retry-after": "1"}


class DiskFull(ServerError):
    status, code = 507, "disk_full"
