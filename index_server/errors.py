"""The index's failures. Each carries the HTTP status and the code that a request ends with."""

from tierwheel.errors import TierwheelError


class ServerError(TierwheelError):
    status, code = 500, "internal"


class BadRequest(ServerError):
    status, code = 400, "bad_request"


class Unauthorized(ServerError):
    status, code = 401, "unauthorized"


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


class Unreadable(ServerError):
    """One document or blob cannot be used. The rest of the store can."""

    code = "damaged"


class Damaged(Unreadable):
    """Something in the store is not what was written there."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}. Run `tierwheel store repair` with a backup, as docs/reference/store.md says"
        )


class UpstreamFailed(ServerError):
    status, code = 502, "upstream_failed"


class UpstreamBusy(UpstreamFailed):
    """Upstream has asked for a pause, and clients are told the same."""

    code = "upstream_busy"

    def __init__(self, message: str, status: int, retry_after: int) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class Unavailable(ServerError):
    """The store did not answer, so nothing is known. It never means "absent"."""

    status, code = 503, "unavailable"


class DiskFull(ServerError):
    status, code = 507, "disk_full"
