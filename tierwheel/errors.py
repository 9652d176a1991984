"""Failures that a user can act on. Each message names the cause and the way out."""


class TierwheelError(Exception):
    exit_code = 1
    # What programs go by, since a message may be reworded. The routes answer with it.
    code = "bad_request"


class UsageError(TierwheelError):
    """The command was typed or configured wrongly."""

    exit_code = 2


class UnknownTier(UsageError):
    """A name that is not in the tier table."""


class InvalidDistribution(TierwheelError):
    """A wheel or sdist that is damaged, past a limit, or at odds with its own name."""

    code = "invalid_distribution"
