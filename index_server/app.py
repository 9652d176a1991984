"""Puts the index together: every route, and the layers around them."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from index_server.access.administration import Administration
from index_server.access.callers import Authenticator
from index_server.catalog.manifest import Action
from index_server.http.access import Access
from index_server.http.api import Api
from index_server.http.files import Files
from index_server.http.gate import Gate
from index_server.http.operations import Operations
from index_server.http.recorder import Recorder
from index_server.http.response_cache import ResponseCache
from index_server.http.uploads import Uploads
from index_server.lanes import READ_THREADS
from index_server.options import Options
from index_server.projects import Projects
from index_server.simple.pages import SimplePages
from index_server.storage.interface import Store
from index_server.storage.spool import remove_abandoned
from index_server.web.pages import WebPages
from index_server.web.rendering import error_page

Endpoint = Callable[[Request], Awaitable[Response]]


def create_app(store: Store, options: Options) -> ASGIApp:
    remove_abandoned(store)
    projects, recorder = Projects(store, options), Recorder(options)
    authenticator = Authenticator(store, anonymous_read=options.anonymous_read)

    def lifespan(_app: object) -> AbstractAsyncContextManager[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(READ_THREADS, "read"))
        return recorder.running()

    served = routes(projects, authenticator, recorder)
    # Starlette's own redirects are absolute, and would lose a proxy's prefix.
    router = Router(served, redirect_slashes=False, lifespan=lifespan)
    gate = Gate(SimplePages(router, projects), authenticator, recorder, options.prefix, error_page)
    cache = ResponseCache(gate, recorder)
    projects.on_write = cache.forget
    return cache


def routes(projects: Projects, authenticator: Authenticator, recorder: Recorder) -> list[Route]:
    """All but the simple API's, which `SimplePages` answers first."""
    files = Files(projects)
    uploads = Uploads(projects)
    api = Api(projects)
    access = Access(projects, authenticator)
    operations = Operations(projects.store, authenticator, recorder)
    web = WebPages(projects, recorder)
    project = "/api/v1/projects/{name}"
    release = project + "/releases/{version}"
    tokens, token = "/api/v1/tokens", "/api/v1/tokens/{name}"
    rules, rule = "/api/v1/trust", "/api/v1/trust/{name}"
    return [
        _route("file", "GET", "/files/{name}/{digest}/{file}", files.download),
        _route("upload", "POST", "/legacy/", uploads.legacy),
        _route("upload", "POST", "/legacy", uploads.legacy),
        _route("upload", "POST", "/api/v1/publish", uploads.publish),
        _route("api", "GET", "/api/v1/whoami", api.whoami),
        _route("api", "GET", "/api/v1/projects", api.names),
        _route("api", "GET", project, api.details),
        _route("api", "PUT", f"{project}/overlay", api.overlay),
        _route("api", "POST", f"{project}/preview", api.preview),
        _route("api", "GET", f"{project}/hidden", api.hidden),
        _route("api", "POST", f"{project}/block", api.block),
        _route("api", "POST", f"{project}/unblock", api.unblock),
        _route("api", "GET", release, api.details),
        _route("api", "POST", f"{release}/allow", api.allow),
        _route("api", "POST", f"{release}/results", api.results),
        _route("api", "POST", f"{release}/decline", api.decline),
        *(
            _route("api", "POST", f"{release}/{action}", partial(api.withdraw, action=action))
            for action in (Action.YANK, Action.RECALL, Action.UNYANK, Action.DELETE)
        ),
        _route("api", "GET", tokens, partial(access.show, what=Administration.tokens)),
        _route("api", "POST", tokens, partial(access.add, how=Administration.create_token)),
        _route("api", "DELETE", token, access.revoke),
        _route("api", "GET", rules, partial(access.show, what=Administration.rules)),
        _route("api", "POST", rules, partial(access.add, how=Administration.add_rule)),
        _route("api", "DELETE", rule, partial(access.end, how=Administration.remove_rule)),
        _route("api", "GET", "/_/oidc/audience", access.audience),
        _route("api", "POST", "/_/oidc/mint-token", access.mint),
        _route("api", "POST", "/_/oidc/burn-token", access.burn),
        _route("web", "GET", "/", web.front),
        *(
            _route("web", "GET", f"/project/{{name}}{rest}", web.project)
            for rest in ("/", "", "/{version}/", "/{version}")
        ),
        _route("operations", "GET", "/healthz", operations.health),
        _route("operations", "GET", "/readyz", operations.readiness),
        _route("operations", "GET", "/metrics", operations.metrics),
    ]


def _route(label: str, method: str, path: str, endpoint: Endpoint) -> Route:
    async def labelled(request: Request) -> Response:
        request.scope["label"] = label
        return await endpoint(request)

    return Route(path, labelled, methods=[method])
