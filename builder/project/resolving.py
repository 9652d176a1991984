"""Has pip resolve what a requirements file leaves open.

Its only index is a relay on loopback. So pip needs no token while it runs packages' code, and
never chooses between our index and a public one.
"""

import os
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from builder.environment import Environment, inherited_variables
from tierwheel.errors import TierwheelError
from tierwheel.locks.model import Facts
from tierwheel.python.interpreter import Interpreter
from tierwheel.wheels.reader import read_wheel
from tierwheel.wheels.specifiers import parse_requires_dist

# The file that answers for PROJECT/ or PROJECT/FILENAME.
Finder = Callable[[str], Path]


def left_open(asked: Sequence[str], pinned: Mapping[str, Path], facts: Facts) -> Iterator[str]:
    """pip gets these alone, since it would refuse pins that override a dependency."""
    pending, seen = [(line, "") for line in asked], set[tuple[str, str]]()
    for line, extra in pending:
        wanted = parse_requires_dist(line)
        if wanted.marker and not wanted.marker.evaluate({**facts, "extra": extra}):
            continue
        if (name := canonicalize_name(wanted.name)) not in pinned:
            wanted.marker = None
            yield str(wanted)
            continue
        for part in (each for each in ("", *wanted.extras) if (name, each) not in seen):
            seen.add((name, part))
            pending += ((each, part) for each in read_wheel(pinned[name]).metadata.requires_dist)


def resolve(
    wanted: Sequence[str], constraints: Sequence[str], find: Finder, environment: Environment
) -> list[Path]:
    """A wheel of each package that they need."""
    file, output = environment.folder / "constraints.txt", environment.folder / "wheels"
    file.write_text("\n".join(constraints), encoding="utf-8")
    # pip's own settings may name other indexes.
    env = {name: value for name, value in inherited_variables().items() if name[:4] != "PIP_"}
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    # The relay has a whole file before it answers.
    env |= {"PIP_TIMEOUT": "3600", "no_proxy": f"127.0.0.1,{env.get('no_proxy', '')}"}
    pip = Interpreter(environment.python, env).pip
    assert pip  # The `build` extra brings one.
    arguments = ["wheel", "--no-cache-dir", f"-w{output}", f"-c{file}", *wanted]
    with _relay(find) as env["PIP_INDEX_URL"]:
        environment.runner.run("resolving with pip", [pip[0], "-IB", *pip[1:], *arguments], env)
    return sorted(output.iterdir())


@contextmanager
def _relay(find: Finder) -> Iterator[str]:
    """Raises what `find` raised, since pip would go on without that project."""
    # Other users of this machine do not know the path.
    root, errors = f"/{secrets.token_hex()}/", list[TierwheelError]()

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            try:
                return str(find(unquote(path.removeprefix(root)))) if path.startswith(root) else ""
            except TierwheelError as error:
                errors.append(error)
                return ""

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{root}"
        finally:
            server.shutdown()
            if errors:
                raise errors[0]
