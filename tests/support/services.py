"""A service for uvicorn and gunicorn, and its load. Both call a test's own module, `work`."""

from tests.support.programs import program

_SERVICE = """
import work

work.at_start()

def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [str(work.for_request(environ["PATH_INFO"])).encode()]

async def asgi(scope, receive, send):
    if scope["type"] == "http":
        body = str(work.for_request(scope["path"])).encode()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})
"""
# Every other run of it is a warm-up, and says so in the path.
_LOAD = """
import json, pathlib, sys, urllib.request
from concurrent.futures import ThreadPoolExecutor
import work

port, count, clients = map(int, sys.argv[1:])
seen = pathlib.Path(f"seen-{port}")
path = "/load" if seen.exists() else "/warm"
seen.unlink() if seen.exists() else seen.touch()
work.in_client()

def fetch(_, tries=3):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(f"http://127.0.0.1:{port}{path}").read().decode()
    except ConnectionError:  # uvicorn drops a connection as it recycles a worker.
        if not tries:
            raise
        return fetch(_, tries - 1)

with ThreadPoolExecutor(clients) as pool:
    print(json.dumps({"result": list(pool.map(fetch, range(count)))}))
"""
_UVICORN = "uvicorn service:asgi --port {port}"
_GUNICORN = "gunicorn service:wsgi --bind 127.0.0.1:{port} --no-control-socket --workers 2"
SERVERS = {
    "one worker": _UVICORN,
    "spawned workers": f"{_UVICORN} --workers 2",
    "forked workers": f"{_GUNICORN} --preload",
    "recycled workers": f"{_GUNICORN} --preload --max-requests 4",
}


def write_service(folder, work):
    """`work` defines at_start(), for_request(path) and in_client()."""
    program("gunicorn")
    for name, text in {"service": _SERVICE, "load": _LOAD, "work": work}.items():
        (folder / f"{name}.py").write_text(text)


def load_of(requests, clients=1):
    return f"python load.py {{port}} {requests} {clients}"
