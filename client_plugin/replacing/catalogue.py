"""The wheels that the index holds, as its `/all/` pages list them."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property

from packaging.utils import canonicalize_name

from tierwheel.index.client import IndexClient, IndexRequestFailed, NotOnIndex
from tierwheel.index.pages import ACCEPT
from tierwheel.ranking import ListedFile

PARALLEL_REQUESTS = 8


class Catalogue:
    """It reads `/all/`, because a tier's view hides the very files that need replacing."""

    def __init__(self, client: IndexClient) -> None:
        self.client = client
        self._offers: dict[str, list[ListedFile] | None] = {}

    @cached_property
    def projects(self) -> frozenset[str]:
        """Only these can have tiers, so no other name of an environment is sent to the index."""
        with self.client.reading():
            listed = json.loads(self.client.ask("all/simple/", headers=ACCEPT).body)["projects"]
            return frozenset(canonicalize_name(project["name"]) for project in listed)

    def offers(
        self, projects: Iterable[str], tiered: Iterable[str] = ()
    ) -> dict[str, list[ListedFile]]:
        """Leaves out a project that is not listed, unless it is known to have been `tiered`:
        upstream's stock wheel can still replace a release that the index has deleted.
        """
        listed = self.projects.intersection(projects).union(tiered)
        missing = sorted(listed - self._offers.keys())
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            self._offers.update(zip(missing, pool.map(self._fetch, missing), strict=True))
        return {project: self._offers[project] or [] for project in listed}

    def lacks(self, project: str) -> bool:
        """Whether neither the index nor its upstream has the project."""
        with suppress(IndexRequestFailed):
            return self._fetch(project) is None
        return False

    def _fetch(self, project: str) -> list[ListedFile] | None:
        """A replacement is named by its hash, so a wheel without one is of no use."""
        with suppress(NotOnIndex):
            return [f for f in self.client.files_of(project) if f.name.is_wheel and f.sha256]
        return None
