"""Reads requirements files. The installer reads them too, and is the one to judge their syntax."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from tierwheel.errors import TierwheelError
from tierwheel.files import decode

MAX_FILE_BYTES = 16 * 1024**2
# A file that names itself by an ever longer path would be read without end.
_MAX_DEPTH = 30

PATH_OR_URL = re.compile(r"\.|[^;@\s]*([/\\]|\.whl\b|\.tar\.|\.zip\b)")
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")
# pip takes any abbreviation that fits one option alone.
_INCLUDE = re.compile(r"(?:^|\s)-(?:r|-requirem\w*+(?!-)|(c|-cons\w*))=?(.*)")
_HASH = re.compile(r"--has?h?[=\s]+[\"']?(\w+:\w+)")


class Line(NamedTuple):
    # A requirement, a path or a URL, without its options. Or a line of options, as it stands.
    text: str
    # Such as "requirements.txt, line 3".
    place: str
    # Each as `algorithm:digest`, in lower case.
    hashes: frozenset[str] = frozenset()
    is_constraint: bool = False


def read_lines(files: Iterable[tuple[str, bool]], read: Callable[[str], bytes]) -> Iterator[Line]:
    """Of the files and all that they include. Each comes with whether it holds constraints.

    `read` is given a path, or a URL for which `is_web` holds.
    """
    seen = set()

    def lines_of(name: str, is_constraint: bool, depth: int) -> Iterator[Line]:
        if (name, is_constraint) in seen:
            return
        seen.add((name, is_constraint))
        for number, text in logical_lines(decode(read(name))):
            place = f"{name}, line {number}"
            if not text.startswith("-"):
                wanted = re.split(r"\s-", text, maxsplit=1)[0].strip()
                hashes = frozenset(_HASH.findall(text[len(wanted) :].lower()))
                yield Line(wanted, place, hashes, is_constraint)
            elif not (include := _INCLUDE.search(text)):
                yield Line(text, place, is_constraint=is_constraint)
            elif depth == _MAX_DEPTH:
                raise TierwheelError(f"{place} includes files without end. Remove that line")
            else:
                with _naming_a_file(place):
                    word, *_ = shlex.split(include[2], posix=os.name == "posix")
                    included = _located(word.strip("\"'"), name)
                yield from lines_of(included, bool(include[1]), depth + 1)

    for name, is_constraint in files:
        with _naming_a_file(name):
            located = _located(name, parent="")
        yield from lines_of(located, is_constraint, 0)


def is_web(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


@contextmanager
def _naming_a_file(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError:  # There is no name, a quote is left open, or the URL is none.
        raise TierwheelError(f"{place} names no file or URL. Write it like: -r base.txt") from None


def _located(name: str, parent: str) -> str:
    """Raises ValueError for a name that can be neither a path nor a URL."""
    url = urlsplit(name)
    if "\0" in unquote(name):
        raise ValueError(name)
    if url.scheme == "file":
        from urllib.request import url2pathname  # Imported here because it is slow to load.

        return url2pathname(url.path)
    if is_web(name) or is_web(parent):
        return urljoin(parent, name)
    return os.path.normpath(Path(parent).parent / name) if parent else name


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines, with continuations joined, comments dropped and ${VARIABLES} filled in."""
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        is_comment = line.lstrip().startswith("#")
        if line.endswith("\\") and not is_comment:
            parts.append(line.strip("\\"))
            continue
        if joined := _COMMENT.sub("", "".join(parts) + ("" if is_comment else line)).strip():
            yield number - len(parts), re.sub(r"\$\{([A-Z0-9_]+)\}", _variable, joined)
        parts.clear()


def _variable(reference: re.Match[str]) -> str:
    return os.environ.get(reference[1]) or reference[0]
