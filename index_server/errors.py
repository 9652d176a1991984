"""The index's failures. Each carries the HTTP status that a request ends with."""

from tierwheel.errors import TierwheelError


class ServerError(TierwheelError):
    status = 500


class BadRequest(ServerError):
    status = 400


class Unauthorized(ServerError):
    status = 401


class Forbidden(ServerError):
    status = 403


class NotFound(ServerError):
    status = 404


class NotAcceptable(ServerError):
    status = 406


class Conflict(ServerError):
    status = 409


class TooLarge(ServerError):
    status = 413


class Unreadable(ServerError):
    """One document or blob cannot be used. The rest of the store can."""


class NeedsUpgrade(Unreadable):
    def __init__(self, key: str, what: str) -> None:
        super().__init__(
            f"{key} in the store has {what}, from a newer Tierwheel. "
            "Nothing is lost: upgrade this server, as docs/reference/upgrading.md describes"
        )


class Damaged(Unreadable):
    """Something in the store is not what was written there."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}. Run `tierwheel store repair` with a backup, as docs/reference/store.md says"
        )


class UpstreamFailed(ServerError):
    status = 502


class UpstreamBusy(UpstreamFailed):
    """Upstream has asked for a pause, and clients are told the same."""

    def __init__(self, message: str, status: int, retry_after: int) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class Unavailable(ServerError):
    """The store did not answer, so nothing is known. It never means "absent"."""

    status = 503


class DiskFull(ServerError):
    status = 507
