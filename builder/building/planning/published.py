"""Finds the jobs whose wheels an index has already."""

from collections.abc import Callable, Iterable
from functools import cache

from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.building.planning.jobs import Job
from builder.building.portability.platform_tags import host_tag
from builder.inputs.sources.fetch import Source
from builder.inputs.sources.locations import declared_release
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.tags import covers


class Published:
    """A yanked or deleted wheel counts: its name is taken for ever."""

    def __init__(self, filenames_of: Callable[[str], Iterable[str]], rebuild: int) -> None:
        self._filenames_of = cache(lambda project: list(filenames_of(project)))
        self._rebuild = rebuild

    def before_building(self, job: Job, source_of: Callable[[Job], Source]) -> WheelName | None:
        """None too if the version cannot be known without building."""
        if job.package.version:
            return self.find(job, job.package.name, Version(job.package.version))
        project, version = declared_release(source_of(job).tree.root / job.package.subdirectory)
        return self.find(job, project or job.package.name, version) if version else None

    def find(self, job: Job, project: str, version: Version) -> WheelName | None:
        for wheel in self.siblings(job, project, version):
            is_same = wheel.claim.tier == job.tier and self._rebuild in (0, wheel.claim.rebuild)
            if (is_same and not wheel.claim.is_multi) or wheel.is_pure:
                return wheel
        return None

    def siblings(self, job: Job, project: str, version: Version) -> list[WheelName]:
        """The release's wheels, of any tier, for the job's Python and platform."""
        host = {host_tag(job.python_version, job.target)}
        filenames = self._filenames_of(canonicalize_name(project))
        wheels = (WheelName.parse(name) for name in filenames if name.endswith(".whl"))
        return [wheel for wheel in wheels if wheel.version == version and covers(wheel.tags, host)]
