import re
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright

from tests.support.programs import program
from tests.support.servers import start_http, start_index
from tests.support.wheels import make_wheel

BROWSER = {"accept": "text/html,*/*;q=0.8"}
CLEAN = {"audit": {"verdict": "clean"}}
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    # No name resolves but this one, which browsers do not trust as they do 127.0.0.1.
    "--host-resolver-rules=MAP wheels.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def visit(client, path="/project/demo/", status=200, **headers):
    response = client.get(path, headers=BROWSER | headers)
    assert response.status_code == status, response.text.partition("</style>")[2][:2000]
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    return BeautifulSoup(response.text, "html.parser")


def texts(page, selector):
    return [" ".join(element.get_text().split()) for element in page.select(selector)]


def text(page, selector):
    return " ".join(texts(page, selector))


def grid(page):
    """The cells of each row, by its heading."""
    return {text(row, "th"): texts(row, "td") for row in page.select(".grid tbody tr:has(th)")}


def promise(page):
    """The program of the page's command, and the file that it is said to get."""
    link = page.select_one("#install .command p a")
    return text(page, "#install > .command code").split()[0], link["href"].partition("#")[2]


def cells_for(page, python, system, version=()):
    """A host's cells by tier, found from the rows' words as a reader would. Empty with no row."""
    fitting = []
    for row in page.select(".grid tbody tr:has(th)"):
        place = text(row, "th small")
        pythons = text(row, "th").removesuffix(place).strip()
        if re.match(r"C?Python", pythons) and _holds(pythons.partition(" ")[2], python):
            cells = {cell["data-tier"]: cell for cell in row.select("td[data-tier]")}
            if place.startswith(system) and _holds(place.removeprefix(system).strip(), version):
                fitting.append((0, cells))
            elif place.startswith("Any"):
                fitting.append((1, cells))
    ranks = [rank for rank, _ in fitting]
    assert len(ranks) == len(set(ranks)), "two rows fit one host"
    return dict(fitting).get(min(ranks, default=None), {})


def _holds(words, version):
    """`words` are such as 3, 3.9+, 3.9 to 3.11 or up to 3.8."""
    found = re.findall(r"\d+(?:\.\d+)*", words)
    numbers = [tuple(map(int, each.split("."))) for each in found] or [()]
    first, last = () if words.startswith("up") else numbers[0], numbers[-1]
    return first <= version and (words.endswith("+") or version[: len(last)] <= last)


def described(folder, description, content_type="text/markdown", name="demo", **options):
    header = f"Description-Content-Type: {content_type}\n" if content_type else ""
    return make_wheel(folder, name, metadata=f"{header}\n{description}", **options)


@pytest.fixture
def describe(client, tmp_path):
    """Publishes a description, and returns its part of the page."""

    def publish_and_visit(*args):
        client.published(described(tmp_path, *args))
        return visit(client).select_one("#description")

    return publish_and_visit


@pytest.fixture(scope="module")
def overlays(tmp_path_factory):
    """A running index. Its upstream serves the folder `upstream`."""
    folder = tmp_path_factory.mktemp("overlays")

    class Upstream(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with (
        start_http(partial(Upstream, directory=folder / "upstream")) as url,
        start_index(folder / "store", "--upstream", url) as index,
    ):
        index.upstream = folder / "upstream"
        yield index
