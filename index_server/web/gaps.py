"""The gaps that `tierwheel status` reports when it has no recipe."""

import sys
from dataclasses import replace

import msgspec
from packaging.specifiers import SpecifierSet

from index_server.http.api import details_of
from index_server.projects import Project
from index_server.web.grid import Grid
from index_server.web.releases import Release
from tierwheel.status.gaps import Gap, Survey, Wish
from tierwheel.status.published import PublishedProject
from tierwheel.wheels.tags import dotted


def gaps_of(project: Project, release: Release, grid: Grid) -> list[Gap]:
    """A release that is not the newest with tiers is judged for hosts that pin it."""
    if not release.has_tiers or release.state != "available" or grid.is_too_large:
        return []
    # `status` lets a wheel for many Pythons stand for its own Python, and so does this server.
    starts = (row.python.first for row in grid.rows if row.has_tiers and not row.python.last)
    wish = Wish(dotted(max([sys.version_info[:2], *starts])), usual_platform="any")
    details = msgspec.json.encode(details_of(project, None))
    survey = Survey(msgspec.json.decode(details, type=PublishedProject), project.files(), wish)
    if not any(file.name.version == release.version for file in survey.model):
        survey = replace(survey, wish=replace(wish, versions=SpecifierSet(f"=={release.version}")))
    return list(dict.fromkeys(row.gap for row in survey.rows() if row.gap))
