"""Reads a project's page of the simple API, from a Tierwheel or from any other index."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.utils import canonicalize_name

from tierwheel.errors import InvalidDistribution
from tierwheel.http.network import is_web_url
from tierwheel.ranking import ListedFile
from tierwheel.tiers import BASELINE, tier_named
from tierwheel.wheels.name import FileName

ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1, */*;q=0.01"}
ACTIVE, QUARANTINED = "active", "quarantined"

MAX_PAGE_BYTES = 32 * 1024**2
MAX_LINKS = 50_000
# Each value of a JSON page, and each tag of an HTML page, costs far more than its few bytes.
_MAX_PARTS = 30 * MAX_LINKS
_TAG_BYTES = 128
_MAX_TEXT_LENGTH = 1000

_STATUSES = (ACTIVE, "archived", "deprecated", QUARANTINED)
_DIGEST_LENGTHS = {"md5": 32, "sha1": 40, "sha224": 56, "sha256": 64, "sha384": 96, "sha512": 128}
_SDIST = re.compile(r"(.{1,240})\.(?:zip|t[gbxl]z|tar(?:\.(?:gz|bz2|xz|lz|lzma))?)")
_HEX = re.compile("[0-9a-fA-F]+")
_SIZE = re.compile("[0-9]{1,18}")
# Nearly every link: a start that many share, then a path that joining leaves as it is.
_PLAIN_LINK = re.compile(
    r"(?P<start>https?://[\w.:-]+/|/|(?:\.\./){0,20})"
    r"(?P<rest>(?:\w[\w.+%!~-]*/){0,20}(?P<filename>\w[\w.+%!~-]*)(?:\?[\w.+%~=&/-]+)?)",
    re.ASCII,
)


class PageTooLarge(ValueError):
    def __init__(self) -> None:
        super().__init__(
            f"the page is above the limit of {MAX_PAGE_BYTES >> 20} MiB or {MAX_LINKS:,} links"
        )


class Page(NamedTuple):
    files: list[ListedFile]
    # A proxy's sign-in page does not, and comes with status 200 too.
    states_api_version: bool
    # PEP 792.
    status: str = ACTIVE
    status_reason: str = ""


def read_page(project: str, content_type: str, body: bytes, url: str) -> Page:
    """Passes over eggs, installers and stray links. Raises ValueError for what is no such page."""
    is_json = "json" in content_type
    parts = sum(map(body.count, b",[{")) if is_json else 5 * body.count(b"<")
    if len(body) > MAX_PAGE_BYTES or parts > _MAX_PARTS:
        raise PageTooLarge
    try:
        return (_read_json if is_json else _read_html)(project, body, url)
    except (KeyError, TypeError, AttributeError, AssertionError, RecursionError) as error:
        raise ValueError("not a page of the simple API") from error


def link_to(url: str) -> dict[str, Any]:
    """A bare link, as JSON would list it."""
    address, fragment = urldefrag(url)
    digests = _checkable(_digest_in(fragment))
    return {"filename": _filename_in(address), "url": address, "hashes": digests}


def listed_name(filename: str, project: str) -> FileName:
    """As pip reads it: an old sdist may have another suffix, and a dash in its version."""
    if filename.endswith(".whl") or not (sdist := _SDIST.fullmatch(filename)):
        return FileName.parse(filename)
    name, version = sdist[1], ""
    while "-" in name and canonicalize_name(name) != project:
        name, _, last = name.rpartition("-")
        version = f"{last}_{version}" if version else last
    # In a version, `-1` is a post-release, and any other dash means what an underscore does.
    for spelling in (version, re.sub(r"_(\d+)$", r".post\1", version)):
        with suppress(InvalidDistribution):
            return replace(FileName.parse(f"{name}-{spelling}.zip"), filename=filename)
    raise InvalidDistribution(f"{filename!r} is not the name of an sdist of {project}")


def one_line(text: str) -> str:
    """A reason is shown in terminals, where control characters are commands."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _read_json(project: str, body: bytes, url: str) -> Page:
    page = json.loads(body)
    meta, stated = page.get("meta") or {}, page.get("project-status") or {}
    # PEP 792's text says `state`, and its example and PyPI say `status`.
    status = stated.get("status") or stated.get("state") or meta.get("project-status")
    reason = stated.get("reason") or meta.get("project-status-reason")
    return _page(list(_files(project, page["files"], url)), meta.get("api-version"), status, reason)


def _read_html(project: str, body: bytes, url: str) -> Page:
    from tierwheel.index.anchors import Anchors  # A Tierwheel answers its own client in JSON.

    anchors = Anchors(url)
    links = anchors.read(body.decode(errors="replace"))
    files = list(_files(project, (_entry(link, anchors.base) for link in links), url))
    keys = ("repository-version", "project-status", "project-status-reason")
    return _page(files, *(anchors.meta.get(f"pypi:{key}") for key in keys))


def _entry(link: dict[str, str], base: str) -> dict[str, Any]:
    """As JSON would list it."""
    address, _, fragment = link["href"].strip().partition("#")
    metadata = link.get("data-core-metadata", link.get("data-dist-info-metadata"))
    return {
        "filename": "",
        "url": _resolve(base, address)[0] if base else address,
        "hashes": _digest_in(fragment),
        "requires-python": link.get("data-requires-python"),
        "upload-time": link.get("data-upload-time"),
        "provenance": link.get("data-provenance"),
        "_tier": link.get("data-tier"),
        "_contains": link.get("data-contains", "").split(),
        "yanked": link.get("data-yanked") or "data-yanked" in link,
        "core-metadata": None if metadata is None else _digest_in(metadata),
    }


def _page(files: list[ListedFile], *stated: object) -> Page:
    version, status, reason = map(_text, stated)
    if not (version or "1.").startswith("1."):
        raise ValueError("a later version of the simple API")
    status = status.lower()
    return Page(files, bool(version), status if status in _STATUSES else ACTIVE, reason)


def _files(project: str, entries: Iterable[dict[str, Any]], url: str) -> Iterator[ListedFile]:
    # A short link can unfold into a long URL and many tags, so those are counted too.
    size = 0
    for count, entry in enumerate(entries, start=1):
        address, filename = _resolve(url, entry["url"])
        size += len(address)
        # By its URL, as in pip: a link's text may be cut short, or have a folder in front.
        if name := _name_of(filename, project) or _name_of(entry["filename"], project):
            size += _TAG_BYTES * len(name.tags) + len(url) * bool(entry.get("provenance"))
            yield _file(name, address, entry, url)
        if count > MAX_LINKS or size > MAX_PAGE_BYTES:
            raise PageTooLarge


def _resolve(base: str, link: str) -> tuple[str, str]:
    """A link's URL and file name. For a large page, urljoin alone would take a second."""
    if plain := _PLAIN_LINK.fullmatch(link):
        return _folder(base, plain["start"]) + plain["rest"], unquote(plain["filename"])
    address = urldefrag(urljoin(base, link)).url
    return address.encode(errors="replace").decode(), _filename_in(link)


@lru_cache(maxsize=16)
def _folder(base: str, start: str) -> str:
    return urljoin(base, f"{start}file").removesuffix("file")


def _name_of(filename: str, project: str) -> FileName | None:
    try:
        name = listed_name(filename, project)
    except InvalidDistribution:
        return None
    return name if name.project == project else None


def _file(name: FileName, url: str, entry: dict[str, Any], page_url: str) -> ListedFile:
    yanked, size, time = entry.get("yanked"), entry.get("size"), entry.get("upload-time")
    tier, contains = _text(entry.get("_tier")), entry.get("_contains")
    metadata = entry.get("core-metadata", entry.get("dist-info-metadata", False))
    provenance = (link := _text(entry.get("provenance"))) and urljoin(page_url, link)
    return ListedFile(
        name,
        tier_named(tier) if tier else BASELINE,
        _checkable(entry["hashes"]),
        yanked="" if yanked is True else _text(yanked) if yanked else None,
        requires_python=_text(entry.get("requires-python")),
        size=int(str(size)) if size is not None and _SIZE.fullmatch(str(size)) else None,
        uploaded_at=_time(time) if time else None,
        metadata_digests=None if metadata in (None, False) else _checkable(metadata),
        url=url,
        contains=tuple(tier_named(_text(each)) for each in contains[:16]) if contains else (),
        provenance=provenance if provenance and is_web_url(provenance) else "",
    )


def _filename_in(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _text(stated: object) -> str:
    if not stated:
        return ""
    text = str(stated)[:_MAX_TEXT_LENGTH]
    return text if text.isprintable() else one_line(text)


def _time(stated: object) -> datetime | None:
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(str(stated))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    return None


def _digest_in(text: str) -> dict[str, str]:
    digests = {}
    for pair in text.split("&", 16):
        algorithm, _, digest = pair.strip().partition("=")
        digests[algorithm] = digest
    return digests


def _checkable(digests: dict[str, str] | bool) -> dict[str, str]:
    stated = digests if isinstance(digests, dict) else {}
    return {
        algorithm: digest.lower()
        for algorithm, digest in stated.items()
        if algorithm in _DIGEST_LENGTHS
        and len(digest) == _DIGEST_LENGTHS[algorithm]
        and _HEX.fullmatch(digest)
    }
