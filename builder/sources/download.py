"""Finds and downloads an sdist as pip would, but without running its build backend."""

import ast
import functools
import logging
import ssl
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from packaging.requirements import Requirement

from tierwheel.errors import TierwheelError

_SECTIONS_WEAKEST_FIRST = ("global", "install", "download", ":env:")


@functools.cache
def pip_settings() -> Mapping[str, str]:
    """pip's files and variables, merged by pip itself."""
    command = [sys.executable, "-m", "pip", "config", "list"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        reason = " ".join((result.stderr or result.stdout).split())
        raise TierwheelError(f"pip cannot read its settings ({reason}). Fix them")
    listed = dict(line.split("=", 1) for line in result.stdout.splitlines() if "=" in line)
    return {
        key.removeprefix(f"{section}."): ast.literal_eval(value)
        for section in _SECTIONS_WEAKEST_FIRST
        for key, value in listed.items()
        if key.startswith(f"{section}.")
    }


def download_sdist(requirement: Requirement, folder: Path) -> Path:
    # Imported here, so that a cached build does not wait for them.
    import httpx2
    from unearth import PackageFinder
    from unearth.auth import MultiDomainBasicAuth
    from unearth.errors import HashMismatchError, UnpackError, URLError
    from unearth.fetchers import PyPIClient

    settings = pip_settings()
    # unearth only logs an index that it cannot read, and then finds nothing there.
    complaints = _Complaints()
    logging.getLogger("unearth").addHandler(complaints)
    trusted_hosts = settings.get("trusted-host", "").split()
    timeout = float(settings.get("timeout") or settings.get("default-timeout") or 15)
    try:
        with PyPIClient(
            trusted_hosts=trusted_hosts,
            verify=_certificates(settings),
            timeout=timeout,
            proxy=settings.get("proxy") or None,
        ) as session:
            # With no index named, the finder starts with the public one.
            main_index = settings.get("index-url", "").split()
            finder = PackageFinder(
                cast(Any, session),  # unearth's own client does not fit its own protocol.
                index_urls=main_index,
                no_binary=[":all:"],
                ignore_compatibility=True,
            )
            for url in settings.get("extra-index-url", "").split():
                finder.add_index_url(url)
            if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
                finder.sources.clear()
            indexes = [source["url"] for source in finder.sources]
            session.auth = MultiDomainBasicAuth(prompting=False, index_urls=indexes)
            for place in settings.get("find-links", "").split():
                if "://" in place or Path(place).expanduser().exists():
                    finder.add_find_links(
                        place if "://" in place else str(Path(place).expanduser())
                    )
            if best := finder.find_best_match(requirement).best:
                return finder.download(best.link, folder)
    except (httpx2.HTTPError, HashMismatchError, UnpackError, URLError) as error:
        reason = " ".join(str(error).split())
        raise TierwheelError(f"cannot download {requirement} ({reason})") from error
    finally:
        logging.getLogger("unearth").removeHandler(complaints)
    raise TierwheelError(
        f"there is no folder {requirement.name!r} here, and no sdist of {requirement} on pip's "
        f"indexes{complaints}. Check the name and version, or give its git URL"
    )


def _certificates(settings: Mapping[str, str]) -> ssl.SSLContext | bool:
    if not settings.get("cert") and not settings.get("client-cert"):
        return True
    context = ssl.create_default_context(cafile=settings.get("cert") or None)
    if client := settings.get("client-cert"):
        context.load_cert_chain(client)
    return context


class _Complaints(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if "404" not in (message := " ".join(record.getMessage().split())):
            self._messages.append(message)

    def __str__(self) -> str:
        return f" ({self._messages[0]})" if self._messages else ""
