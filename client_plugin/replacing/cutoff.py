"""The date after which an installer takes no file: --exclude-newer and --uploaded-prior-to."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from packaging.utils import canonicalize_name

from client_plugin.configuring.uv_settings import pip_settings_in_files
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
    installer, arguments = installation.installer.name, installation.arguments
    if installer == "pip":
        option, value = "uploaded-prior-to", arguments.value("uploaded-prior-to")
    else:
        saved = pip_settings_in_files(arguments)
        pairs = [*saved.get("exclude-newer-package", {}).items()]
        pairs += (typed.partition("=")[::2] for typed in arguments.values("exclude-newer-package"))
        usual = arguments.value("exclude-newer") or saved.get("exclude-newer")
        by_project: dict[str, object] = {canonicalize_name(name): when for name, when in pairs}
        option, value = "exclude-newer", str(by_project.get(project, usual))
    moment = parse_moment(value or "", datetime.now(UTC), whole_day=installer == "uv")
    return Cutoff(f"--{option} {value}", moment)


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
