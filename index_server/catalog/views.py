"""What each tier's page lists. Pure functions: the renderers only write the result down."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from packaging.utils import BuildTag
from packaging.version import Version

from index_server.catalog.manifest import HostedFile
from tierwheel.tiers import TIER_BY_NAME, Tier
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.tags import covers

# Stands in a file's URL for the digest that upstream did not state.
NO_DIGEST = "upstream"


@dataclass(frozen=True)
class ListedFile:
    """A file on a project's page, hosted or from upstream."""

    filename: str
    version: Version
    tier_name: str
    sha256: str | None
    size: int | None = None
    uploaded_at: datetime | None = None
    requires_python: str = ""
    has_metadata: bool = False
    metadata_sha256: str | None = None
    yanked: str | None = None

    @classmethod
    def of(cls, file: HostedFile) -> "ListedFile":
        return cls(
            filename=file.filename,
            version=Version(file.version),
            tier_name=file.tier,
            sha256=file.content.sha256,
            size=file.content.size,
            uploaded_at=file.uploaded_at,
            requires_python=file.requires_python,
            # An sdist's PKG-INFO need not state what its build will require.
            has_metadata=file.is_wheel,
            metadata_sha256=file.metadata.sha256 if file.is_wheel else None,
            yanked=file.yanked,
        )

    @property
    def tier(self) -> Tier | None:
        """None for a tier that is newer than this server."""
        return TIER_BY_NAME.get(self.tier_name)

    @cached_property
    def wheel(self) -> WheelName | None:
        return WheelName.parse(self.filename) if self.filename.endswith(".whl") else None

    @property
    def rank(self) -> tuple[int, bool, BuildTag]:
        """Within a version, higher is better."""
        level = self.tier.level if self.tier else 0
        return level, self.wheel is not None, self.wheel.build if self.wheel else ()

    def path(self, project: str) -> str:
        """From the index's root. It is the same in every view."""
        return f"files/{project}/{self.sha256 or NO_DIGEST}/{self.filename}"


def everything(files: Iterable[ListedFile]) -> list[ListedFile]:
    """Best first, for installers that follow the page's order."""
    return sorted(files, key=lambda file: (file.version, file.rank, file.filename), reverse=True)


def view(files: Iterable[ListedFile], tier: Tier) -> list[ListedFile]:
    runnable = [file for file in files if file.tier and _runs_on(file.tier, tier)]
    unyanked = defaultdict(list)
    for file in runnable:
        if file.yanked is None:
            unyanked[file.version].append(file)
    return everything(
        file
        for file in runnable
        # uv installs a yanked wheel for an `==` pin, so one with a stand-in must not be seen.
        if file.yanked is None or not _has_stand_in(file, unyanked[file.version])
    )


def _runs_on(needed: Tier, host: Tier) -> bool:
    return needed <= host and needed.architecture in (None, host.architecture)


def _has_stand_in(yanked: ListedFile, others: Sequence[ListedFile]) -> bool:
    """A lower tier, or an earlier build of the same one, that reaches all the same hosts."""
    return yanked.wheel is not None and any(
        other.wheel and other.rank < yanked.rank and covers(other.wheel.tags, yanked.wheel.tags)
        for other in others
    )
