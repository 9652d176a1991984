"""Fetches one commit of a repository, and applies patches with `git apply`."""

import codecs
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from builder.inputs.sources.locations import Git
from tierwheel.errors import TierwheelError
from tierwheel.processes import ask


def resolve_commit(source: Git) -> str:
    if re.fullmatch(r"[0-9a-f]{40}", source.ref):
        return source.ref
    failure = f"cannot read {source.url}"
    listing = _git(["ls-remote", "--", source.url, source.ref, f"{source.ref}^{{}}"], failure)
    commits = {name: commit for commit, name in map(str.split, listing.splitlines())}
    for pattern in ("{}^{{}}", "{}", "refs/tags/{}^{{}}", "refs/tags/{}", "refs/heads/{}"):
        if commit := commits.get(pattern.format(source.ref)):
            return commit
    raise TierwheelError(
        f"{source.url} has no branch or tag {source.ref!r}. For a commit, give all 40 digits"
    )


def check_out(source: Git, commit: str, folder: Path) -> None:
    folder.mkdir(parents=True)
    failure = f"cannot fetch {source}"
    for arguments in (
        ["init", "--quiet"],
        ["remote", "add", "--", "origin", source.url],
        ["fetch", "--quiet", "--depth=1", "origin", commit, *_tag_of(source)],
        ["-c", "core.autocrlf=false", "checkout", "--quiet", commit],
        ["submodule", "update", "--quiet", "--init", "--recursive", "--depth=1"],
        # The URL may hold a password, which the build has no need to see.
        ["remote", "remove", "origin"],
    ):
        _git(arguments, failure, folder)
    (folder / ".git" / "FETCH_HEAD").unlink(missing_ok=True)


def _tag_of(source: Git) -> list[str]:
    """The tag comes along, if the ref is one, for backends that take their version from it."""
    return [f"refs/tags/{source.ref}*:refs/tags/{source.ref}*"] if source.ref != "HEAD" else []


def describe(folder: Path) -> str:
    """Changes with the version that a backend would derive from the folder's history."""
    try:
        has_history = (folder / ".git").exists()
        return _git(["describe", "--tags", "--always", "--long"], "", folder) if has_history else ""
    except TierwheelError:
        return ""  # No commit yet, or no git: the backend can derive nothing either.


def repository_of(folder: Path) -> Path | None:
    """The top of the work tree that tracks files of this folder."""
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    with suppress(TierwheelError):  # No git, or not a repository that it will read.
        inside = ["--literal-pathspecs", "ls-files", "--", str(folder)]
        return top if top and _git(inside, "", top) else None
    return None


def tracked_files(repository: Path) -> list[Path]:
    listing = _git(
        ["ls-files", "-z", "--recurse-submodules"], f"cannot list {repository}", repository
    )
    return [repository / name for name in dict.fromkeys(listing.split("\0")) if name]


def check_patches(patches: Sequence[Path], folder: Path) -> None:
    """Changes nothing. Each patch is tried on top of those before it."""
    for count, patch in enumerate(patches, start=1):
        _apply(b"".join(map(read_patch, patches[:count])), patch, folder, "--check")


def apply_patches(patches: Sequence[Path], folder: Path) -> None:
    for patch in patches:
        _apply(read_patch(patch), patch, folder)


def read_patch(patch: Path) -> bytes:
    if not patch.is_file():
        raise TierwheelError(f"there is no patch {patch}. Its path starts at the recipe's folder")
    content = patch.read_bytes().removeprefix(codecs.BOM_UTF8)
    # A patch for a CRLF file has CRLF in its hunks alone; an editor puts it in the headers too.
    if re.search(rb"(?m)^\+\+\+ .*\r$", content):
        content = content.replace(b"\r\n", b"\n")
    return content if content.endswith(b"\n") else content + b"\n"


def _apply(content: bytes, patch: Path, folder: Path, *options: str) -> None:
    # git refuses paths that leave the folder, by `..` or through a link.
    arguments = ["apply", "--ignore-whitespace", "--whitespace=nowarn", *options]
    advice = "Make it again from this source, with `git diff`"
    _git(arguments, f"the patch {patch} does not apply", folder, content, advice)


def _git(
    arguments: list[str],
    failure: str,
    folder: Path | None = None,
    stdin: bytes = b"",
    advice: str = "Check the URL, the ref and your access",
) -> str:
    if not shutil.which("git"):
        raise TierwheelError("git sources and patches need git, which is missing. Install it")
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    for inherited in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        env.pop(inherited, None)
    if folder:
        # Below another repository's root, `git apply` would skip every file in silence.
        env["GIT_CEILING_DIRECTORIES"] = str(folder.resolve().parent)
    result = ask(["git", *arguments], None, env, folder, stdin)
    if result.returncode:
        lines = result.stderr.decode(errors="replace").strip().splitlines() or ["git failed"]
        raise TierwheelError(f"{failure} ({re.sub('^(error|fatal): ', '', lines[0])}). {advice}")
    return os.fsdecode(result.stdout)
