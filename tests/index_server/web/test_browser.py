"""Chromium against a real server, directly and behind a proxy that strips a prefix."""

import shlex
from http.server import BaseHTTPRequestHandler

import httpx2
import pytest
from playwright.sync_api import expect

from tests.index_server.web.conftest import CLEAN, described
from tests.support.programs import make_environment, run, tierwheel
from tests.support.results import make_results, post_results
from tests.support.servers import start_http, start_index
from tests.support.wheels import make_release, make_wheel

pytestmark = pytest.mark.slow

MARKUP = '"></q></code><img src=x onerror="window.ran=1"><script>window.ran=1</script>'
LONG = "w" * 150


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with start_index(folder / "store") as index:
        wheels = make_release(folder, marker=CLEAN | {"compiler": "gcc 12.2"})
        index.upload(*wheels)
        for cpu in ("First CPU", "Second CPU"):
            results = make_results(wheels, {"baseline": 1, "avx2": 0.5}, cpu=cpu)
            post_results(index, results).raise_for_status()
        index.upload(make_wheel(folder, version="0.9"), make_wheel(folder, tier="sse4"))
        index.upload(make_wheel(folder, "Pure.Tool", tag="py3-none-any"))

        for name, words in (("hostile", MARKUP), (LONG, LONG)):
            waivers = [{"file": words, "reason": words}]
            marker = {"source": words, "compiler": words, "flags": [words]}
            marker |= {"audit": {"verdict": "clean", "needs": words, "waivers": waivers}}
            readme = f"{words}\n\n![badge]({index.url}healthz)\n\n    {words}\n"
            headers = (
                f"text/markdown\nSummary: {words}\nProject-URL: {words}, https://a.test/{words}"
            )
            wheel = described(folder, readme, headers, name, tier="avx2", marker=marker)
            index.upload(wheel)
            results = make_results([wheel], {"avx2": 1}, command=words, cpu=words, python=words)
            post_results(index, results).raise_for_status()
            yank = f"api/v1/projects/{name}/releases/1.0/yank"
            index.http.post(yank, json={"reason": words}).raise_for_status()
        yield index


@pytest.fixture
def open_page(browser, site):
    """Pages that have signed in. Their `requests` and `complaints` are kept."""

    def start(url, **options):
        credentials = {"username": "anyone", "password": site.token}
        page = browser.new_page(**{"http_credentials": credentials} | options)
        page.requests, page.complaints = [], []
        page.on("request", lambda request: page.requests.append(request.url))
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("pageerror", lambda error: page.complaints.append(error.message))
        page.goto(url)
        return page

    yield start
    for context in browser.contexts:
        context.close()


@pytest.fixture
def proxy(site):
    """Takes off a path's first segment, and does not tell the index of it or of its own address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = {name: self.headers.get(name, "") for name in ("accept", "authorization")}
            answer = direct.get(site.url + self.path.split("/", 2)[2], headers=headers)
            self.send_response(answer.status_code)
            for name in ("content-type", "content-security-policy", "www-authenticate"):
                self.send_header(name, answer.headers.get(name, ""))
            self.end_headers()
            self.wfile.write(answer.content)

        def log_message(self, *_):
            pass

    with httpx2.Client() as direct, start_http(Handler) as url:
        yield url


def copy(page, label):
    """What a person gets who presses the button and then pastes."""
    button = page.get_by_role("button", name=f"Copy: {label}")
    button.click()
    expect(button).to_have_text("Copied")
    page.get_by_role("searchbox").press("ControlOrMeta+v")
    return page.get_by_role("searchbox").input_value()


def tab_to(page, locator):
    for _ in range(40):
        page.keyboard.press("Tab")
        if locator.evaluate("element => element === document.activeElement"):
            return
    pytest.fail("the keyboard does not reach it")


def test_the_keyboard_alone_searches_opens_a_project_and_copies(open_page, site):
    page = open_page(site.url)
    tab_to(page, page.get_by_role("searchbox"))
    page.keyboard.type("DEM\n")
    expect(page.locator(".projects a")).to_have_text(["demo"])
    tab_to(page, page.get_by_role("link", name="demo"))
    with page.expect_navigation():
        page.keyboard.press("Enter")
    tab_to(page, page.get_by_role("button", name="Copy: With Tierwheel"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Copied")
    tab_to(page, page.locator(".files summary").first)
    page.keyboard.press("Enter")
    expect(page.get_by_text("gcc 12.2").first).to_be_visible()
    assert page.complaints == []


def test_the_project_page_draws_its_charts_and_leads_to_a_wheel(open_page, site):
    page = open_page(f"{site.url}project/demo/")
    first, second = (chart.bounding_box() for chart in page.locator(".chart").all())
    assert first["y"] == second["y"]
    baseline, avx2, *_ = (bar.bounding_box()["width"] for bar in page.locator(".plot rect").all())
    assert avx2 == pytest.approx(2 * baseline, abs=1)
    assert baseline > 50

    page.locator(".cell a").nth(2).click()
    with page.expect_download() as started:
        page.get_by_role("link", name="Download").click()
    assert "-3avx2-" in started.value.suggested_filename
    assert started.value.failure() is None

    page.get_by_role("link", name="0.9").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("demo 0.9")


def test_a_copied_command_installs_and_holds_no_token(open_page, site, tmp_path):
    signed_in = site.url.replace("://", f"://__token__:{site.token}@")
    page = open_page(f"{signed_in}project/demo/", http_credentials=None)
    command = copy(page, "With Tierwheel")
    assert command == f"tierwheel install --index {site.url} demo==1.0"
    assert site.token not in page.content()
    python = make_environment(tmp_path / "venv")
    tierwheel(*shlex.split(command)[1:], "--python", python, env={"TIERWHEEL_TOKEN": site.token})
    run(python, "-c", "import demo")


def test_behind_a_proxy_on_plain_http_commands_have_the_readers_own_url(open_page, proxy):
    root = proxy.replace("127.0.0.1", "wheels.test") + "team/"
    page = open_page(root)
    assert not page.evaluate("isSecureContext")
    assert copy(page, "Save this index") == f"tierwheel configure --index {root}"
    page.get_by_role("searchbox").fill("demo")
    page.get_by_role("button", name="Search").click()
    page.get_by_role("link", name="demo").click()
    trust = f"--trusted-host {root.split('/')[2]}"
    assert copy(page, "With Tierwheel") == f"tierwheel install --index {root} {trust} demo==1.0"
    expect(page.locator("#wheels .url")).to_have_text(f"{root}TIER/simple/")
    expect(page.get_by_text("This address is plain HTTP")).to_be_visible()
    expect(page.locator("[data-host]")).to_have_text("wheels.test")


def test_a_crafted_link_cannot_add_to_a_copied_command(open_page, proxy):
    root = f"{proxy}a';$(id);'/"
    command = copy(open_page(root), "Save this index")
    assert command == f"tierwheel configure --index {shlex.quote(root)}"


def test_markup_stays_text_and_a_page_is_one_request(open_page, site):
    page = open_page(f"{site.url}project/hostile/")
    for place in (".summary", ".notice q", ".workload code", "figcaption strong", ".facts q"):
        expect(page.locator(place)).to_have_text(MARKUP)
    assert set(page.requests) == {page.url}
    assert page.locator("img, script").count() == 1

    page.get_by_role("searchbox").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator(".summary")).to_contain_text(f"0 projects for “{MARKUP}”")
    assert page.locator("img, script").count() == 1
    assert page.complaints == []


def test_the_policy_would_stop_markup_that_got_through(open_page, site):
    page = open_page(site.url)
    blocked = page.evaluate(
        """() => new Promise(resolve => {
            const blocked = new Set();
            document.addEventListener("securitypolicyviolation", event => {
                if (blocked.add(event.effectiveDirective).size === 4) resolve([...blocked]);
            });
            setTimeout(() => resolve([...blocked]), 10000);
            document.body.append(document.createRange().createContextualFragment(
                "<script>window.ran=1</script><style>*{}</style><img src=x onerror=window.ran=1>"
            ));
        })"""
    )
    assert set(blocked) == {"script-src-elem", "script-src-attr", "style-src-elem", "img-src"}
    assert page.evaluate("window.ran") is None


def test_no_page_scrolls_sideways_on_a_small_phone(open_page, site):
    page = open_page(site.url, viewport={"width": 320, "height": 600})
    for path in ("", f"?q={LONG}", "project/demo/", f"project/{LONG}/", f"project/{LONG}x/"):
        page.goto(site.url + path)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 320, path


def test_a_small_phone_shows_each_of_four_tiers_under_its_rows_label(open_page, site):
    page = open_page(f"{site.url}project/demo/", viewport={"width": 320, "height": 600})
    page.locator(".grid").scroll_into_view_if_needed()
    parts = page.locator(".grid tbody th, .grid .cell").all()
    assert len(parts) == 5
    for part in parts:
        expect(part).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_the_contrast_that_wcag_asks_for(open_page, site, scheme):
    def luminance(colour):
        channels = (int(part) / 255 for part in colour[4:-1].split(","))
        linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
        return sum(map(float.__mul__, linear, (0.2126, 0.7152, 0.0722)))

    for path in ("", "project/demo/", "project/hostile/"):
        pairs = open_page(site.url + path, color_scheme=scheme).evaluate(
            """() => [...document.querySelectorAll("body :not(script, svg *)")].map(element => {
                let behind = element;
                while (getComputedStyle(behind).backgroundColor.startsWith("rgba"))
                    behind = behind.parentElement;
                return [getComputedStyle(element).color, getComputedStyle(behind).backgroundColor];
            })"""
        )
        for pair in set(map(tuple, pairs)):
            ink, paper = (luminance(colour) + 0.05 for colour in pair)
            assert (ink / paper if scheme == "dark" else paper / ink) >= 4.5, pair


def test_without_scripts_the_commands_stand_and_no_button_is_dead(open_page, site):
    page = open_page(f"{site.url}project/demo/", java_script_enabled=False)
    expect(page.locator(".url").first).to_have_text(site.url)
    expect(page.get_by_role("button", name="Copy")).to_have_count(0)
