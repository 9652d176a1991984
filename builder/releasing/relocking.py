"""Points a lock at what the index now gives the fleet, and moves no version."""

import codecs
import os
import re
import shlex
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name

from builder.environment import inherited_variables
from builder.inputs.recipes.locking import own_location
from builder.inputs.recipes.model import Project
from builder.inputs.sources.locations import Folder
from builder.publishing.fleet import hosts_of
from tierwheel.coverage.rule import coverage
from tierwheel.errors import TierwheelError
from tierwheel.files import decode, rewrite
from tierwheel.index.client import IndexClient
from tierwheel.index.netrc import lend_token
from tierwheel.locks.model import Lock, LockedPackage, LockKind
from tierwheel.locks.reading import filename_of, read_lock
from tierwheel.processes import ask
from tierwheel.ranking import ListedFile, view
from tierwheel.tiers import BASELINE

_UV_SECONDS = 600
_UV_SETTINGS = ("pyproject.toml", "uv.toml")
# It upgrades every package when it locks, unless it is told not to.
_BY_POETRY_1 = re.compile(r'(?m)^lock-version = "(1\.|2\.0)')


@dataclass(frozen=True)
class Stale:
    locked: LockedPackage
    # Best first: what the lock should gain, and ours that it keeps.
    wanted: Sequence[ListedFile]
    withdrawn: Sequence[ListedFile]


def stale_in(project: Project, names: Iterable[str], client: IndexClient) -> Iterator[Stale]:
    """The packages of which some host would not get from the lock what it gets from the index."""
    lock, hosts = project.lock, hosts_of(project.settings)
    for name in names:
        pinned = [each for each in lock.named(name) if each.release and not each.source]
        if not pinned or not (published := client.published(name)).files:
            continue
        page = view(client.offered(name), BASELINE)
        gone = [file.listed for file in published.files if file.state]
        for locked in pinned:
            offered = [f for f in page if f.name.version == locked.release and f.yanked is None]
            own = [h for h in hosts if locked in lock.for_host(h.facts, with_optional=True)]
            taken = [found.gets for found in coverage(offered, own) if found.gets]
            # uv also locks a yanked wheel that stands behind a better one.
            first = locked.named_by([*page, *gone]).taken_files
            withdrawn = [file for file in gone if locked.hashes and locked.allows(file)]
            is_misordered = locked.goes_by_order and any(f.filename not in first for f in taken)
            if (
                is_misordered
                or not all(map(locked.allows, taken))
                or any(file.filename in first for file in withdrawn)
            ):
                wanted = [file for file in offered if file in taken or not file.is_stock]
                yield Stale(locked, wanted, withdrawn)


def require_our_index(project: Project, names: Iterable[str], client: IndexClient) -> None:
    """A lock's own tool would not find our wheels. A pylock.toml is ours to edit."""
    lock, url = project.lock, client.access.plain_url
    for locked in (each for name in sorted(names) for each in lock.named(name) if not each.source):
        index = locked.index or ("PyPI" if lock.kind is LockKind.POETRY else url)
        if lock.kind is not LockKind.PYLOCK and client.access.tier_at(index) is None:
            way_out = f"Name {url} in its place, and lock again"
            if lock.kind is LockKind.UV:
                add = ["uv", "add", "--no-sync", "--default-index", url, "-r", os.devnull]
                way_out = (
                    "If the index needs a token, put one in netrc for uv. To make it the project's "
                    f"index, run: {_beside(lock, shlex.join(add))}"
                )
            raise TierwheelError(
                f"{lock.path.name} takes {locked.name} from {index}, so its hosts would not get "
                f"this index's wheels. {way_out}"
            )


def relock(project: Project, stale: Sequence[Stale], client: IndexClient, again: str) -> str | None:
    """Returns the command that the user must run, where the lock's tool is not ours to run.

    Each keeps every version. `again` is the command that comes back here, once an error is mended.
    """
    lock = project.lock
    require_our_index(project, (each.locked.name for each in stale), client)
    match lock.kind:
        case LockKind.UV:
            _with_uv(project, stale, client, again)
        case LockKind.PYLOCK:
            rewrite(lock.path, _pylock_with(lock, stale, client.access.plain_url))
        case LockKind.REQUIREMENTS:
            for place in {each.locked.place for each in stale if each.locked.place}:
                rewrite(place, with_hashes(place.read_bytes(), stale))
        case LockKind.POETRY:
            keeping = " --no-update" if _BY_POETRY_1.search(decode(lock.path.read_bytes())) else ""
            return _beside(lock, f"poetry lock --no-cache{keeping}")
        case LockKind.PDM:
            return _beside(lock, "pdm --no-cache lock --refresh")
    return None


def _beside(lock: Lock, command: str) -> str:
    """A lock's tool works on the project of the current folder."""
    folder = os.path.relpath(lock.path.parent)
    return command if folder == os.curdir else f"(cd {shlex.quote(folder)} && {command})"


def _with_uv(project: Project, stale: Sequence[Stale], client: IndexClient, again: str) -> None:
    """uv replaces the file at one stroke. One in which anything else has moved is taken back."""
    lock, names = project.lock, sorted({each.locked.project for each in stale})
    before, options = lock.path.read_bytes(), [f"--refresh-package={name}" for name in names]
    index, settings = stale[0].locked.index, map(lock.path.with_name, _UV_SETTINGS)
    is_declared = any(index.rstrip("/") in decode(f.read_bytes()) for f in settings if f.exists())
    if not is_declared and {each.index for each in lock.packages} <= {"", index}:
        options.append(f"--default-index={index}")  # A variable named it when the lock was made.
    if complaint := _uv_lock(options, project, client):
        raise TierwheelError(f"uv could not update {lock.path.name}: {complaint} Then run: {again}")
    after = replace(project, lock=read_lock(str(lock.path)))
    if moved := set(map(str, lock.packages)) ^ set(map(str, after.lock.packages)):
        rewrite(lock.path, before)
        raise TierwheelError(
            f"{lock.path.name} is behind pyproject.toml, and to update it would move {min(moved)}. "
            f"If that is meant, run: {_beside(lock, 'uv lock')} && {again}"
        )
    if left := next(stale_in(after, names, client), None):
        rewrite(lock.path, before)
        raise TierwheelError(
            f"uv does not lock what the index has of {left.locked}, so {lock.path.name} is as it "
            "was. If uv has an exclude-newer, put this beside it: exclude-newer-package = "
            f"{{ {left.locked.project} = false }}. Then run: {again}"
        )


def _uv_lock(options: Sequence[str], project: Project, client: IndexClient) -> str:
    """Returns its complaint. It may build packages, and those must see no token that can write."""
    uv = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)
    if not uv:
        return "it is not on PATH. Install it."
    # CI often sets these two, and with either uv would change nothing.
    env = inherited_variables() | client.network.uv_variables | {"UV_LOCKED": "0", "UV_FROZEN": "0"}
    with tempfile.TemporaryDirectory(prefix="tierwheel-") as scratch:

        def lock(*more: str, is_lent: bool) -> str:
            token = lend_token(client.access, Path(scratch)) if is_lent else {}
            result = ask(
                [uv, "lock", *options, *more], _UV_SECONDS, env | token, project.lock.path.parent
            )
            said = " ".join(result.stderr.decode(errors="replace").split())[-600:]
            return f"{said.rstrip('.')}." if result.returncode else ""

        if not client.access.token or client.whoami()["scope"] == "read":
            return lock(is_lent=True)
        complaint = lock(is_lent=False)
        if not complaint or (_builds_no_folder(project) and not lock("--no-build", is_lent=True)):
            return ""
        return f"{complaint} If uv lacks a token, save one that reads in netrc."


def _builds_no_folder(project: Project) -> bool:
    """Even under --no-build, uv runs the backend of one whose metadata is not all stated."""
    for locked in project.lock.packages:
        if isinstance(place := own_location(locked, project.root), Folder):
            settings = place.path / "pyproject.toml"
            stated = tomllib.loads(decode(settings.read_bytes())) if settings.is_file() else {}
            if "project" not in stated or stated["project"].get("dynamic"):
                return False
    return True


def _pylock_with(lock: Lock, stale: Sequence[Stale], index: str) -> bytes:
    """No tool updates such a lock in place. pip takes the first wheel that fits."""
    saved = decode(lock.path.read_bytes())
    document: dict[str, Any] = tomlkit.parse(saved.replace("\r\n", "\n"))
    by_release = {(each.locked.project, each.locked.version): each for each in stale}
    for entry in document["packages"]:
        if not (change := by_release.get((canonicalize_name(entry["name"]), entry.get("version")))):
            continue
        ours = [file for file in change.wanted if not file.is_stock]
        replaced = {file.filename for file in (*ours, *change.withdrawn)}
        old = entry.pop("wheels").unwrap() if "wheels" in entry else []
        kept = [each for each in old if filename_of(each) not in replaced]
        added = [f for f in change.wanted if f.is_stock and not change.locked.allows(f)]
        wheels = [*map(_as_entry, ours), *kept, *(_as_entry(f) for f in added if f.name.is_wheel)]
        if wheels:
            entry["wheels"] = array = tomlkit.array().multiline(True)
            array.extend(wheels)
        for sdist in (file for file in added if not file.name.is_wheel):
            entry["sdist"] = tomlkit.inline_table()
            entry["sdist"].update(_as_entry(sdist))
        if "index" in entry:
            entry["index"] = index
    text = tomlkit.dumps(document)
    return (text.replace("\n", "\r\n") if "\r\n" in saved else text).encode()


def _as_entry(file: ListedFile) -> dict[str, object]:
    return {"name": file.filename, "url": file.url, "hashes": {"sha256": file.sha256}}


def with_hashes(data: bytes, stale: Sequence[Stale]) -> bytes:
    """Each new hash follows an old one of its package, and is set apart as that one is."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode(encoding := "utf-16" if is_wide else "latin-1")

    def option(digest: str) -> re.Pattern[str]:
        return re.compile(rf"""(?i)((?:\s|\\(?=\s))+)--hash[=\s]+["']?{digest}["']?""")

    for each in (each for each in stale if each.locked.hashes):
        new = [file.sha256 for file in each.wanted if not each.locked.allows(file)]
        more = "".join(rf"\1--hash=sha256:{digest}" for digest in new)
        text = option(max(each.locked.hashes)).sub(rf"\g<0>{more}", text)
        # A line with no hash left would take any file.
        for file in each.withdrawn if each.wanted else ():
            text = option(f"sha256:{file.sha256}").sub("", text)
    return text.encode(encoding)
