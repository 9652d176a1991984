"""The routes of the pages. The event loop only waits here: all that takes time is in a thread."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from packaging.utils import NormalizedName
from packaging.version import Version
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from index_server.access.callers import Caller
from index_server.access.tokens import Scope
from index_server.catalog.results import results_of
from index_server.errors import Damaged, NotFound, Unauthorized
from index_server.http.recorder import Recorder
from index_server.lanes import WEB
from index_server.maintenance.client import PROJECTS as CLIENT_PROJECTS
from index_server.names import CLIENT, MAX_NAME_LENGTH, parse_project
from index_server.projects import Project, Projects
from index_server.storage.documents import Snapshot
from index_server.web.browsing import name_in, page_of, search
from index_server.web.chart import chart_groups
from index_server.web.descriptions import Description, Descriptions
from index_server.web.grid import Grid
from index_server.web.offers import offer_of
from index_server.web.releases import (
    ShownRelease,
    featured,
    held_versions,
    releases_of,
    requirement_for,
    unpinned_choice,
)
from index_server.web.rendering import render
from tierwheel.ranking import ListedFile, best_first

PROJECTS_PER_PAGE = 25
FILES_PER_PAGE = 100


@dataclass(frozen=True)
class ProjectEntry:
    """A project on the front page."""

    name: NormalizedName
    # None when it cannot be read.
    project: Project | None

    @property
    def release(self) -> ShownRelease | None:
        if not self.project or not self.project.hosted.value.files:
            return None
        return featured(releases_of(self.project))

    @property
    def is_setup(self) -> bool:
        """It is here from `store add-client`, or for a block or a setting: nobody published it."""
        has_no_files = self.project is not None and not self.project.hosted.value.files
        return has_no_files or self.name in CLIENT_PROJECTS

    @property
    def best_file(self) -> ListedFile | None:
        files = best_first(self.project.files() if self.project else ())
        return next((file for file in files if file.yanked is None), None)


class WebPages:
    def __init__(self, projects: Projects, recorder: Recorder) -> None:
        self._projects, self._options, self._recorder = projects, projects.options, recorder
        self._descriptions = Descriptions(projects.store)

    async def front(self, request: Request) -> Response:
        caller = request["caller"]
        if unwanted := request.query_params.get("other-than"):
            return _change_token(caller, unwanted)
        query = request.query_params.get("q", "").strip()[:MAX_NAME_LENGTH]
        names = await self._projects.names(caller)
        found = await WEB.run(partial(search, names, query))
        page = page_of(found, request.query_params.get("page", ""), PROJECTS_PER_PAGE)
        entries = await asyncio.gather(*(self._entry(name, caller) for name in page.items))
        client = await self._entry(CLIENT, caller) if CLIENT in names else None
        return await self._render(
            request,
            "front.html",
            query=query,
            page=page,
            entries=entries,
            is_new=not query and page.last == 1 and all(entry.is_setup for entry in entries),
            upstream_name=self._upstream_name(query, found, caller),
            client_wheel=client and client.best_file,
            may_publish=not caller.token or caller.has(Scope.PUBLISH),
        )

    async def project(self, request: Request) -> Response:
        name = parse_project(request.path_params["name"])
        project = await self._find(name, request["caller"])
        request.scope["project"] = name  # An error's page links to it.
        releases = await WEB.run(partial(releases_of, project))
        version = request.path_params.get("version") or request.query_params.get("version", "")
        held = await WEB.run(partial(held_versions, project))
        about: dict[str, object] = {"project": project, "held": held, "query": ""}
        if not releases:
            return await self._render(request, "vacant.html", **about)
        release = await WEB.run(partial(_chosen, project, releases, version))
        metadata = release.metadata_file.metadata
        description = await self._descriptions.of(metadata) if metadata else Description()
        about["downloads"] = await self._recorder.downloads(name)
        about["started_at"] = self._options.started_at
        number = request.query_params.get("page", "")
        answers = await WEB.run(partial(_answers, project, releases, release, number))
        return await self._render(
            request, "project.html", description=description, **about, **answers
        )

    async def _find(self, name: NormalizedName, caller: Caller) -> Project:
        """The front page also lists names that have a setting and no file."""
        try:
            return await self._projects.find(name, caller)
        except NotFound:
            return await self._hosted(name, caller)

    async def _hosted(self, name: NormalizedName, caller: Caller) -> Project:
        manifest = await self._projects.manifest(name, caller)
        return Project(name, Snapshot(manifest))

    async def _entry(self, name: NormalizedName, caller: Caller) -> ProjectEntry:
        try:
            return ProjectEntry(name, await self._hosted(name, caller))
        except (Damaged, NotFound):  # One manifest must not hide the other projects.
            return ProjectEntry(name, None)

    def _upstream_name(self, query: str, found: list[NormalizedName], caller: Caller) -> str | None:
        """A name to offer a link for. A search itself never goes upstream."""
        with suppress(NotFound):
            name = parse_project(name_in(query))
            if self._options.has_upstream(name) and caller.sees(name) and name not in found:
                return name
        return None

    async def _render(self, request: Request, template: str, **context: object) -> Response:
        context["is_private"] = not self._options.anonymous_read
        context["has_upstream"] = bool(self._options.upstream)
        return await WEB.run(partial(render, request, template, 200, **context))


def _change_token(caller: Caller, unwanted: str) -> Response:
    """A browser forgets its password, and asks for another, only when that one is refused."""
    if caller.token and caller.token.name == unwanted:
        raise Unauthorized(f"sign in with another token than {unwanted}")
    return RedirectResponse("./", 303, {"cache-control": "no-store"})


def _chosen(project: Project, releases: list[ShownRelease], typed: str) -> ShownRelease:
    if not typed:
        return featured(releases)
    with suppress(ValueError):
        version = Version(typed)
        for release in releases:
            if release.version == version:
                return release
        project.refuse_if_blocked(version)
        for file in project.mirrored.files:
            if Version(file.version) == version:
                project.refuse_if_held(file)
    raise NotFound(
        f"{project.name} has no version {typed[:MAX_NAME_LENGTH]!r}. Its page lists them all"
    )


def _answers(
    project: Project, releases: list[ShownRelease], release: ShownRelease, page_number: str
) -> dict[str, object]:
    grid = Grid(release)
    measured = results_of(project.hosted.value, release.version)
    files = sorted(
        release.files,
        key=lambda f: (not f.hosted, sorted(map(str, f.listed.name.tags)) or ["~"], f.listed.merit),
    )
    return {
        "name": project.name,
        "releases": releases,
        "release": release,
        "requirement": requirement_for(project.name, release, releases),
        "preferred": unpinned_choice(releases),
        "is_overlay": bool(project.hosted.value.files and project.mirrored.files),
        "grid": grid,
        "offer": offer_of(grid),
        "workloads": chart_groups((each.results for each in measured), release),
        "page": page_of(files, page_number, FILES_PER_PAGE),
        "shown": {file.listed.filename: file for file in files},
        "page_numbers": {f.listed.filename: at // FILES_PER_PAGE + 1 for at, f in enumerate(files)},
    }
