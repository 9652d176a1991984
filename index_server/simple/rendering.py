"""Writes the simple API's pages, in HTML and in JSON."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC
from html import escape

import msgspec

from index_server.names import path_of
from index_server.simple.negotiation import JSON
from tierwheel.index.pages import ACTIVE
from tierwheel.ranking import ListedFile

API_VERSION = "1.4"
# From 1.1 on every file states its size, which an upstream page in HTML does not tell.
_API_VERSION_WITHOUT_SIZES = "1.0"


class _Entry(msgspec.Struct, kw_only=True, omit_defaults=True, rename="kebab", gc=False):
    """A file in JSON."""

    filename: str
    url: str
    hashes: dict[str, str]
    requires_python: str = ""
    # Its older name, dist-info-metadata, crashes pip before 23.2 when it is in JSON.
    core_metadata: dict[str, str] | bool
    size: int | None = None
    upload_time: str | None = None
    yanked: str | bool
    provenance: str = ""
    tier: str = msgspec.field(name="_tier")
    contains: list[str] | None = msgspec.field(default=None, name="_contains")
    cpu_features: tuple[str, ...] | None = msgspec.field(default=None, name="_cpu-features")


def render_root(names: Sequence[str], media_type: str) -> bytes:
    if media_type == JSON:
        projects = [{"name": name} for name in names]
        return msgspec.json.encode({"meta": {"api-version": API_VERSION}, "projects": projects})
    return _html("Simple index", (f'<a href="{name}/">{name}</a>' for name in names), {})


def render_project(
    name: str,
    files: Sequence[ListedFile],
    root: str,
    media_type: str,
    status: tuple[str, str],
    spellings: Mapping[str, str],
) -> bytes:
    """`root` is the way from the page to the index's root. `spellings` rename files in JSON."""
    stated = {key: text for key, text in zip(("status", "reason"), status, strict=True) if text}
    stated = {} if status[0] == ACTIVE else stated
    if media_type != JSON:
        meta = dict(zip(("project-status", "project-status-reason"), stated.values(), strict=False))
        return _html(f"Links for {name}", (_anchor(file, _url(root, file)) for file in files), meta)
    has_sizes = all(file.size is not None for file in files)
    return msgspec.json.encode(
        {
            "meta": {"api-version": API_VERSION if has_sizes else _API_VERSION_WITHOUT_SIZES},
            "name": name,
            **({"project-status": stated} if stated else {}),
            "versions": list(map(str, sorted({file.name.version for file in files}))),
            "files": [_entry(file, _url(root, file), spellings) for file in files],
        }
    )


def _url(root: str, file: ListedFile) -> str:
    return root + path_of(file).replace("+", "%2B")  # Some proxies take a bare + for a space.


def _entry(file: ListedFile, url: str, spellings: Mapping[str, str]) -> _Entry:
    filename, sha256, tier = file.filename, file.sha256, file.tier
    metadata = (file.metadata_digests or {}).get("sha256")
    uploaded_at = file.uploaded_at and file.uploaded_at.astimezone(UTC)
    return _Entry(
        filename=spellings.get(filename, filename),
        url=url,
        hashes={"sha256": sha256} if sha256 else {},
        requires_python=file.requires_python,
        core_metadata={"sha256": metadata} if metadata else file.metadata_digests is not None,
        size=file.size,
        upload_time=f"{uploaded_at:%Y-%m-%dT%H:%M:%S.%fZ}" if uploaded_at else None,
        yanked=file.yanked or file.yanked is not None,
        provenance=file.provenance,
        tier=tier.name,
        contains=[each.name for each in file.contains] if file.contains else None,
        cpu_features=tier.features if tier.is_known else None,
    )


def _anchor(file: ListedFile, url: str) -> str:
    sha256 = (file.metadata_digests or {}).get("sha256")
    metadata = None if file.metadata_digests is None else f"sha256={sha256}" if sha256 else "true"
    attributes = {
        "href": f"{url}#sha256={file.sha256}" if file.sha256 else url,
        "data-requires-python": file.requires_python or None,
        "data-core-metadata": metadata,
        "data-dist-info-metadata": metadata,
        "data-yanked": file.yanked,
        "data-provenance": file.provenance or None,
        "data-tier": file.tier.name,
        "data-contains": " ".join(map(str, file.contains)) or None,
        "data-cpu-features": " ".join(file.tier.features) if file.tier.is_known else None,
    }
    written = (f'{key}="{escape(value)}"' for key, value in attributes.items() if value is not None)
    return f"<a {' '.join(written)}>{escape(file.filename)}</a>"


def _html(title: str, anchors: Iterable[str], meta: Mapping[str, str]) -> bytes:
    facts = {"repository-version": API_VERSION, **meta}
    head = "".join(f'<meta name="pypi:{key}" content="{escape(facts[key])}">\n' for key in facts)
    links = "".join(f"{anchor}<br>\n" for anchor in anchors)
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f"{head}<title>{title}</title>\n</head>\n<body>\n<h1>{title}</h1>\n{links}</body>\n</html>\n"
    ).encode()
