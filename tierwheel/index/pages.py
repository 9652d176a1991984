"""Reads a project's page of the simple API, from a Tierwheel or from any other index."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from tierwheel.errors import InvalidDistribution
from tierwheel.ranking import ListedFile
from tierwheel.tiers import BASELINE, tier_named
from tierwheel.wheels.name import FileName

ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1, */*;q=0.01"}

_DIGEST_LENGTHS = {"md5": 32, "sha1": 40, "sha224": 56, "sha256": 64, "sha384": 96, "sha512": 128}
_OLD_SDIST_SUFFIX = re.compile(r"\.(tgz|tar|tar\.bz2|tar\.xz)$")


class Page(NamedTuple):
    files: list[ListedFile]
    # A proxy's sign-in page does not, and comes with status 200 too.
    states_api_version: bool


def read_page(project: str, content_type: str, body: bytes, url: str) -> Page:
    """Passes over eggs, installers and stray links. Raises ValueError for what is no such page."""
    try:
        page = json.loads(body) if "json" in content_type else _as_json(body, url)
        version = page.get("meta", {}).get("api-version")
        if not str(version or "1.").startswith("1."):
            raise ValueError("a later version of the simple API")
        return Page(list(_files(project, page["files"], url)), bool(version))
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("not a page of the simple API") from error


def link_to(url: str) -> dict[str, Any]:
    """A bare link, as JSON would list it."""
    address, fragment = urldefrag(url)
    filename = unquote(urlsplit(address).path.rpartition("/")[2])
    return {"filename": filename, "url": address, "hashes": _digest_in(fragment)}


def one_line(text: str) -> str:
    """A reason is shown in terminals, where control characters are commands."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _files(project: str, entries: list[dict[str, Any]], url: str) -> Iterator[ListedFile]:
    for entry in entries:
        with suppress(InvalidDistribution):
            name = FileName.parse(_OLD_SDIST_SUFFIX.sub(".tar.gz", entry["filename"]))
            if name.project == project:
                yield _file(replace(name, filename=entry["filename"]), entry, url)


def _file(name: FileName, entry: dict[str, Any], page_url: str) -> ListedFile:
    yanked, size, time = entry.get("yanked"), entry.get("size"), entry.get("upload-time")
    metadata = entry.get("core-metadata", entry.get("dist-info-metadata", False))
    return ListedFile(
        name,
        tier_named(str(entry.get("_tier") or BASELINE.name)),
        _checkable(entry["hashes"]),
        yanked="" if yanked is True else str(yanked) if yanked else None,
        requires_python=str(entry.get("requires-python") or ""),
        size=None if size is None else int(size),
        uploaded_at=datetime.fromisoformat(time) if time else None,
        metadata_digests=None if metadata in (None, False) else _checkable(metadata),
        url=urljoin(page_url, entry["url"]),
        contains=tuple(tier_named(str(tier)) for tier in entry.get("_contains") or ()),
    )


def _as_json(html: bytes, url: str) -> dict[str, Any]:
    # Of the extras alone: a Tierwheel answers its own client in JSON.
    from pypi_simple import RepositoryPage, UnsupportedRepoVersionError

    try:
        page = RepositoryPage.from_html(html.decode(errors="replace"), url)
    except UnsupportedRepoVersionError as error:
        raise ValueError("a later version of the simple API") from error
    files = []
    for link in page.links:
        data = {key.removeprefix("data-"): str(value) for key, value in link.attrs.items()}
        metadata = data.get("core-metadata", data.get("dist-info-metadata"))
        facts = {
            "_tier": data.get("tier"),
            "_contains": data.get("contains", "").split(),
            "requires-python": data.get("requires-python"),
            "yanked": data.get("yanked") or "yanked" in data,
            "core-metadata": None if metadata is None else _digest_in(metadata),
        }
        files.append(link_to(link.url) | facts)
    return {"meta": {"api-version": page.repository_version}, "files": files}


def _digest_in(text: str) -> dict[str, str]:
    return _checkable(dict(re.findall(r"(\w+)=(\w+)", text)))


def _checkable(digests: Mapping[str, str] | bool) -> dict[str, str]:
    stated = digests if isinstance(digests, Mapping) else {}
    return {
        algorithm: stated[algorithm].lower()
        for algorithm, length in _DIGEST_LENGTHS.items()
        if re.fullmatch(f"[0-9a-fA-F]{{{length}}}", stated.get(algorithm, ""))
    }
