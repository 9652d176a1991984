"""The date after which an installer takes no file: --exclude-newer and --uploaded-prior-to."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from packaging.utils import canonicalize_name

from client_plugin.installers.installation import Installation
from tierwheel.ranking import ListedFile

_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}


class Cutoff(NamedTuple):
    # The option and its value, as the user knows them.
    setting: str = ""
    moment: datetime | None = None

    def allows(self, file: ListedFile) -> bool:
        return not (self.moment and file.uploaded_at) or file.uploaded_at < self.moment


def find_cutoff(project: str, installation: Installation) -> Cutoff:
    arguments, is_uv = installation.arguments, installation.name == "uv"
    option = "exclude-newer" if is_uv else "uploaded-prior-to"
    value = arguments.value(f"exclude-newer-package.{project}") or arguments.value(option) or ""
    for name, _, when in (each.partition("=") for each in arguments.values(f"{option}-package")):
        if canonicalize_name(name) == project:
            value = when
    return Cutoff(f"--{option} {value}", parse_moment(value, datetime.now(UTC), whole_day=is_uv))


def parse_moment(text: str, now: datetime, *, whole_day: bool) -> datetime | None:
    """A date, a time, or a span such as `P3D` or `2 weeks`. uv takes all of a date's day."""
    with suppress(ValueError, OverflowError):
        day = date.fromisoformat(text) + timedelta(days=whole_day)
        return datetime.combine(day, time()).astimezone()
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.upper()).astimezone()
    with suppress(OverflowError):
        if spans := re.findall(r"(\d+) ?([wdhms])", text.lower()):
            return now - timedelta(**{_UNITS[unit]: int(count) for count, unit in spans})
    return None
