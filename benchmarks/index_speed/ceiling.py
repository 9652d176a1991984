"""The most that uvicorn can do: fixed bytes, with no routing, token or log."""

import os
from pathlib import Path

START = {}
BODY = {}
for page in Path(os.environ["STATIC_ROOT"]).glob("simple/*/index.html.gz"):
    path, body = f"/simple/{page.parent.name}/", page.read_bytes()
    headers = [
        (b"content-type", b"text/html"),
        (b"content-encoding", b"gzip"),
        (b"content-length", b"%d" % len(body)),
    ]
    START[path] = {"type": "http.response.start", "status": 200, "headers": headers}
    BODY[path] = {"type": "http.response.body", "body": body}


async def app(scope, receive, send):
    await send(START[scope["path"]])
    await send(BODY[scope["path"]])
