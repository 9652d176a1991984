import pytest
from bs4 import BeautifulSoup

from tests.support.wheels import make_wheel

BROWSER = {"accept": "text/html,*/*;q=0.8"}
CLEAN = {"audit": {"verdict": "clean"}}


def visit(client, path="/project/demo/", status=200, **headers):
    response = client.get(path, headers=BROWSER | headers)
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    return BeautifulSoup(response.text, "html.parser")


def texts(page, selector):
    return [" ".join(element.get_text().split()) for element in page.select(selector)]


def text(page, selector):
    return " ".join(texts(page, selector))


def grid(page):
    """The cells of each row, by its heading."""
    return {text(row, "th"): texts(row, "td") for row in page.select(".grid tbody tr")}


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
