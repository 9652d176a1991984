"""The wheels that the index holds, as its `/all/` pages list them."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any
from urllib.parse import quote

from packaging.utils import canonicalize_name

from client_plugin.index.client import IndexClient, NotOnIndex
from tierwheel.index_access import IndexRequestFailed
from tierwheel.ranking import ListedFile
from tierwheel.tiers import tier_named
from tierwheel.wheels.name import WheelName

PARALLEL_REQUESTS = 8


class Catalogue:
    """It reads `/all/`, because a tier's view hides the very files that need replacing."""

    def __init__(self, client: IndexClient) -> None:
        self.client = client
        self._offers: dict[str, list[ListedFile]] = {}

    @cached_property
    def projects(self) -> frozenset[str]:
        """Only these can have tiers, so no other name of an environment is sent to the index."""
        try:
            listed = self.client.get_json("all/simple/")["projects"]
            return frozenset(canonicalize_name(project["name"]) for project in listed)
        except (KeyError, TypeError, AttributeError) as error:
            raise self.client.not_an_index() from error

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
        return {project: self._offers[project] for project in listed}

    def lacks(self, project: str) -> bool:
        """Whether neither the index nor its upstream has the project."""
        try:
            self.client.get_json(_page_of(project))
        except IndexRequestFailed as error:
            return isinstance(error, NotOnIndex)
        return False

    def _fetch(self, project: str) -> list[ListedFile]:
        try:
            return list(read_page(self.client.get_json(_page_of(project))))
        except NotOnIndex:
            return []
        except (KeyError, TypeError, AttributeError) as error:
            raise self.client.not_an_index() from error


def _page_of(project: str) -> str:
    return f"all/simple/{quote(project, safe='')}/"


def read_page(page: dict[str, Any]) -> Iterator[ListedFile]:
    for file in page["files"]:
        sha256 = file["hashes"].get("sha256", "").lower()
        if file["filename"].endswith(".whl") and re.fullmatch(r"[0-9a-f]{64}", sha256):
            yanked = file.get("yanked") or None
            name = WheelName.parse(file["filename"])
            yield ListedFile(
                name,
                tier_named(file["_tier"]),
                {"sha256": sha256},
                "" if yanked is True else yanked,
            )
