"""The files that the index holds, as its `/all/` pages list them, and those that it withholds."""

import json
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import TypeVar
from urllib.parse import quote

from packaging.utils import canonicalize_name

from client_plugin.replacing.withdrawals import Withdrawals
from tierwheel.index.client import IndexClient, IndexRequestFailed, NotOnIndex
from tierwheel.index.pages import ACCEPT
from tierwheel.ranking import ListedFile

T = TypeVar("T")

PARALLEL_REQUESTS = 8


class Catalogue:
    """It reads `/all/`, because a tier's view hides the very files that need replacing."""

    def __init__(self, client: IndexClient) -> None:
        self.client = client
        self._pages: dict[str, list[ListedFile] | None] = {}
        self._withdrawals: dict[str, Withdrawals] = {}

    @cached_property
    def projects(self) -> frozenset[str]:
        """Those that are hosted or blocked. Only these can have tiers."""
        with self.client.reading():
            listed = json.loads(self.client.ask("all/simple/", headers=ACCEPT).body)["projects"]
            return frozenset(canonicalize_name(project["name"]) for project in listed)

    @cached_property
    def _mirrored(self) -> frozenset[str]:
        """The projects that the index has served from upstream. The first release names none."""
        with self.client.reading():
            names = json.loads(self.client.ask("api/v1/projects?upstream=true").body)
            return frozenset(names.get("upstream", ()))

    def known(self, projects: Iterable[str]) -> frozenset[str]:
        """Asking about these tells upstream no name that it has not heard."""
        return (self.projects | self._mirrored).intersection(projects)

    def pages(self, projects: Collection[str]) -> dict[str, list[ListedFile]]:
        _fill(self._pages, projects, self._fetch)
        return {project: self._pages[project] or [] for project in projects}

    def withdrawals(self, projects: Collection[str]) -> dict[str, Withdrawals]:
        _fill(self._withdrawals, projects, self._fetch_withdrawals)
        return {project: self._withdrawals[project] for project in projects}

    def offers(
        self, projects: Iterable[str], tiered: Iterable[str] = ()
    ) -> dict[str, list[ListedFile]]:
        """Leaves out a project that is not listed, unless it is known to have been `tiered`:
        upstream's stock wheel can still replace a release that the index has deleted.
        """
        pages = self.pages(self.projects.intersection(projects).union(tiered))
        # A replacement is named by its hash, so a wheel without one is of no use.
        return {name: [f for f in pages[name] if f.name.is_wheel and f.sha256] for name in pages}

    def lacks(self, project: str) -> bool:
        """Whether neither the index nor its upstream has the project."""
        with suppress(IndexRequestFailed):
            return self._fetch(project) is None
        return False

    def _fetch(self, project: str) -> list[ListedFile] | None:
        with suppress(NotOnIndex):
            return self.client.files_of(project)
        return None

    def _fetch_withdrawals(self, project: str) -> Withdrawals:
        with suppress(NotOnIndex), self.client.reading():
            details = self.client.ask(f"api/v1/projects/{quote(project, '')}").body
            return Withdrawals.from_details(json.loads(details))
        return Withdrawals()


def _fill(kept: dict[str, T], projects: Iterable[str], fetch: Callable[[str], T]) -> None:
    missing = sorted(set(projects) - kept.keys())
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        kept.update(zip(missing, pool.map(fetch, missing), strict=True))
