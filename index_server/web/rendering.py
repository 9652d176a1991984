"""Turns a template into a response that can load and run nothing but our own style and script."""

import base64
import gzip
import hashlib
import re
import shlex
from datetime import UTC
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from index_server.names import MAX_NAME_LENGTH, path_of
from index_server.simple.negotiation import accepts_gzip
from tierwheel import __version__
from tierwheel.console import printable
from tierwheel.coverage.rule import build_of
from tierwheel.results import CONFIDENCE
from tierwheel.tiers import TIER_BY_NAME
from tierwheel.wheels.marker import UNTRAINED

if TYPE_CHECKING:
    from jinja2 import Environment

_FOLDER = Path(__file__).parent
# Both travel inside each page. So a page is one request, and never meets another replica's style.
_STYLE = "".join(path.read_text("utf-8") for path in sorted(_FOLDER.glob("static/*.css")))
_SCRIPT = (_FOLDER / "static" / "pages.js").read_text("utf-8")
_STYLE_HASH, _SCRIPT_HASH = (
    base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
    for source in (_STYLE, _SCRIPT)
)
_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; script-src 'sha256-{_SCRIPT_HASH}'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
# The hosts that pip will talk to over plain HTTP. pages.js has the same rule.
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


class Address(NamedTuple):
    """The index's own, for commands."""

    root: str
    host: str
    # For pip's --trusted-host. Empty where it needs none.
    to_trust: str


def render(request: Request, template: str, status: int = 200, **context: object) -> Response:
    """Blocks, so it is called in a thread."""
    # Relative, like every link, so that it holds behind any proxy.
    root = "../" * (_depth(request) - 1) or "./"
    page = _environment().get_template(template)
    context |= {"root": root, "address": _guess_address(request), "visitor": request["caller"]}
    body = page.render(context, status=status).encode()
    headers = {
        "content-security-policy": _POLICY,
        "x-content-type-options": "nosniff",
        # A private project's name must not reach the sites that its description links to.
        "referrer-policy": "no-referrer",
        "cache-control": "private, no-cache",
        "vary": "Accept, Accept-Encoding",
    }
    if accepts_gzip(request["header_map"].get(b"accept-encoding", b"")):
        body = gzip.compress(body, compresslevel=6, mtime=0)
        headers["content-encoding"] = "gzip"
    return HTMLResponse(body, status, headers)


def error_page(request: Request, status: int, message: str) -> Response:
    """It leads to the project in the address if that exists, and else to a search for it."""
    named = re.search(r"/(?:project|simple)/([^/]+)", request["path"])
    query = named[1][:MAX_NAME_LENGTH] if named and status == HTTPStatus.NOT_FOUND else ""
    project = request.get("project")
    return render(request, "error.html", status, message=message, query=query, project=project)


def _depth(request: Request) -> int:
    """The segments of the path below the index's root, as a browser counts them."""
    return int(request["raw_path"].count(b"/") - request["prefix"].count("/"))


def _guess_address(request: Request) -> Address:
    """Only the browser knows what a proxy took off the URL, so the script corrects this."""
    netloc = request.headers.get("host", "")
    parts = re.fullmatch(r"(?:\[([\w:.]+)\]|([\w.-]+))(?::\d+)?", netloc, re.ASCII)
    netloc, host = (netloc, parts[1] or parts[2]) if parts else ("HOST", "HOST")
    segments = request["raw_path"].decode("latin-1").split("/")
    prefix = "/".join(segments[: -_depth(request)])
    is_trusted = request["scheme"] == "https" or _LOOPBACK.fullmatch(host)
    return Address(f"{request['scheme']}://{netloc}{prefix}/", host, "" if is_trusted else netloc)


@cache
def _environment() -> "Environment":
    import jinja2  # Imported here so that a server that only installers visit never loads it.

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "shell": shlex.quote,
        "printable": printable,
        "utc": lambda moment: moment.astimezone(UTC),
        "path": path_of,
        "build": build_of,
    }
    environment.globals |= {
        "style": _STYLE,
        "script": _SCRIPT,
        "tiers": TIER_BY_NAME,
        "untrained": UNTRAINED,
        "confidence": CONFIDENCE,
        "server_version": __version__,
    }
    return environment
