"""Finds and downloads files where pip would, but never runs a build backend."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from html import escape
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.inputs.sources.locations import Download
from tierwheel.errors import TierwheelError
from tierwheel.http.credentials import keyring_login
from tierwheel.http.network import Network
from tierwheel.http.session import Answer, NoAnswer, Request, Session, basic
from tierwheel.index.client import IndexClient
from tierwheel.index.options import index_in_settings
from tierwheel.index.pages import ACCEPT, link_to, read_page
from tierwheel.locks.model import LockedPackage
from tierwheel.python.pip_settings import pypi_url, read_pip_settings
from tierwheel.ranking import ListedFile
from tierwheel.settings import is_on


class PipIndexes:
    """pip's index, its extra indexes and its find-links."""

    def __init__(self, logins: Mapping[str, str] | None = None) -> None:
        self.settings = read_pip_settings(downloading=True)
        self._session = Session(Network.from_settings(self.settings))
        self._ours = index_in_settings()
        self._session.logins |= {**(self._ours.logins if self._ours else {}), **(logins or {})}
        # Like pip, a search goes on without a place that fails. Then "not found" is not known.
        self.failures: list[str] = []

    def matching(self, requirement: Requirement, index: str = "") -> list[ListedFile]:
        """Newest first. A yanked file is there only for want of any other.

        An `index` is asked in place of pip's own.
        """
        self.failures.clear()
        project, files = canonicalize_name(requirement.name), []
        for url in [f"{index.rstrip('/')}/{project}/"] if index else self._pages_of(project):
            try:
                if (answer := self._get(url)).status == 200:
                    files += read_page(project, answer.content_type, answer.body, answer.url).files
                elif answer.status != 404:
                    self.failures.append(f"{url} answered {answer.status}")
            except (NoAnswer, ValueError) as error:
                self.failures.append(f"{url}: {error}")
        versions = set(requirement.specifier.filter({file.name.version for file in files}))
        files = [file for file in files if file.name.version in versions]
        files = [file for file in files if file.yanked is None] or files
        return sorted(files, key=lambda file: file.name.version, reverse=True)

    def release_of(self, locked: LockedPackage) -> list[ListedFile]:
        """From the lock's index. If it names none, ours comes first: the name may be private."""
        ours = self._ours.plain_url if self._ours else ""
        for index in [locked.index] if locked.index else dict.fromkeys([ours, ""]):
            files = self.matching(Requirement(locked.requirement), index and _as_url(index))
            if any(map(locked.allows, files)):
                return files
            # Elsewhere that name may be a stranger's, which only a hash would show.
            if index == ours and not (locked.hashes or self.failures) and self._is_ours(locked):
                raise TierwheelError(
                    f"{ours} hosts {locked.name}, but not {locked.requirement}. Publish that "
                    f"version, or if the project is public, run: tierwheel overlay {locked.project}"
                )
            if self.failures:
                break
        cause = f"cannot be told ({self.failures[0]})" if self.failures else "is not known"
        raise TierwheelError(
            f"where to get the locked {locked.requirement} {cause}. "
            "Check TIERWHEEL_INDEX, TIERWHEEL_TOKEN and pip's index"
        )

    def download(self, url: str, folder: Path, digests: Mapping[str, str] | None = None) -> Path:
        link = link_to(url)
        path = folder / (Path(link["filename"]).name or "download")
        try:
            if url.startswith("file:"):
                shutil.copyfile(_path_in(url), path)
            else:
                with self._session.stream(Request(url)) as response, path.open("wb") as file:
                    if response.status != 200:
                        raise NoAnswer(f"status {response.status}")
                    file.writelines(response.stream())
            for algorithm, expected in (digests or link["hashes"]).items():
                with path.open("rb") as file:
                    if hashlib.file_digest(file, algorithm).hexdigest() != expected:
                        raise NoAnswer(f"it does not match its {algorithm} hash")
        except NoAnswer as error:
            raise TierwheelError(f"cannot download {link['url']} ({error})") from error
        return path

    def _is_ours(self, locked: LockedPackage) -> bool:
        if not self._ours:
            return False
        project = IndexClient(self._ours, Network.from_settings(self.settings)).published(
            locked.project
        )
        return bool(project.files) and not project.overlay

    def _pages_of(self, project: str) -> Iterator[str]:
        if not is_on(self.settings.get("no-index")):
            main = self.settings.get("index-url") or pypi_url()
            for index in [main, *self.settings.get("extra-index-url", "").split()]:
                yield f"{_as_url(index).rstrip('/')}/{project}/"
        yield from map(_as_url, self.settings.get("find-links", "").split())

    def _get(self, url: str) -> Answer:
        if url.startswith("file:"):
            return _local_page(url)
        answer = self._session.send(Request(url, headers=ACCEPT))
        index = answer.url.rstrip("/").rpartition("/")[0] + "/"
        if answer.status == 401 and (login := keyring_login(index, urlsplit(url).username)):
            self._session.logins["{}://{}/".format(*urlsplit(index))] = basic(*login)
            return self._session.send(Request(answer.url, headers=ACCEPT))
        return answer


def download_sdist(location: Download, folder: Path) -> Path:
    indexes, requirement, locked = PipIndexes(), location.requirement, location.locked
    if requirement.url:
        return indexes.download(requirement.url, folder)
    stated = (
        [file for file in locked.files if file.url and not file.name.is_wheel] if locked else []
    )
    for file in stated or (indexes.release_of(locked) if locked else indexes.matching(requirement)):
        if not file.name.is_wheel:
            return indexes.download(file.url, folder, file.digests)
    failure = f" ({indexes.failures[0]})" if indexes.failures else ""
    raise TierwheelError(
        f"there is no folder {requirement.name!r} here, and no sdist of {requirement} on pip's "
        f"indexes{failure}. Check the name and version, or give its git URL"
    )


def _as_url(place: str) -> str:
    return place if "://" in place else Path(place).expanduser().absolute().as_uri()


def _path_in(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


def _local_page(url: str) -> Answer:
    """An HTML file, or else links to the files that lie there."""
    path = _path_in(url)
    for page in (path / "index.html", path):
        with suppress(OSError):
            if page.suffix == ".html":
                return Answer(200, "text/html", page.read_bytes(), page.as_uri())
    links = (f'<a href="{escape(file.as_uri())}">' for file in [path, *sorted(path.glob("*"))])
    return Answer(200, "text/html", "</a>".join(links).encode(), url)
