"""A newcomer in Chromium, on a desk and on a phone, who pastes what the pages show into a shell."""

import os
import shutil
import sys
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect

from tests.builder.releasing.team import HASTY, Team
from tests.client_plugin.environments import Environment, needs_linux_x86_64
from tests.end_to_end.test_distribution import PROJECT, REQUIREMENTS
from tests.index_server.test_downloads import agent, path_to
from tests.support.cpus import needs_tier
from tests.support.downloads import wheelhouse
from tests.support.multi import make_multi
from tests.support.programs import ROOT, program, run, tierwheel
from tests.support.servers import create_token, start_index
from tests.support.wheels import make_release, make_wheel

pytestmark = [pytest.mark.slow, needs_linux_x86_64]

WIDTHS = (1280, 320)
on_each_screen = pytest.mark.parametrize("width", WIDTHS)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with start_index(folder / "store") as index:
        index.upload(
            *(make_wheel(folder, "acme-core", v, tag="py3-none-any") for v in ("0.9", "1.0"))
        )
        parts = make_release(folder)
        multi, stock = make_multi(parts), make_wheel(folder, tag="cp313-cp313-linux_x86_64")
        index.upload(*parts, multi, stock)
        for file, python in [(multi, "3.11.9")] * 4 + [(stock, "3.13.1")] * 2:
            index.http.get(path_to(file), headers=agent(python)).raise_for_status()
        index.team = create_token(index.store, "team", "read", "--project", "acme-*")
        yield index


@pytest.fixture
def open_page(browser):
    def start(url, width, token=None):
        page = browser.new_page(
            viewport={"width": width, "height": 700},
            http_credentials=token and {"username": "me", "password": token},
            permissions=["clipboard-read", "clipboard-write"],
        )
        page.goto(url)
        return page

    yield start
    for context in browser.contexts:
        fits = context.pages[0].evaluate("document.documentElement.scrollWidth <= innerWidth")
        context.close()
        assert fits


def pasted(part):
    """Presses each of its Copy buttons, and returns what the clipboard held."""
    commands = []
    for button in part.get_by_role("button", name="Copy").all():
        button.click()
        expect(button).to_have_text("Copied")
        commands.append(part.page.evaluate("navigator.clipboard.readText()"))
    return commands


def first_steps(open_page, url, token=None):
    wide, narrow = (pasted(open_page(url, each, token).locator("#first-steps")) for each in WIDTHS)
    assert wide == narrow
    return wide


def in_shell(commands, home, **variables):
    """A new user's, in which only the commands can put `tierwheel` on PATH."""
    path = [folder for folder in os.get_exec_path() if not shutil.which("tierwheel", path=folder)]
    env = {"HOME": home, "XDG_CONFIG_HOME": home, "NETRC": home / ".netrc"}
    env |= {"PATH": os.pathsep.join([*path, str(home / "bin")]), **variables}
    script = [f'python3() {{ "{sys.executable}" "$@"; }}', *commands]
    return run(program("bash"), "-ec", "\n".join(script), env=env, cwd=home).stdout


@on_each_screen
def test_the_401_pages_command_makes_a_token_for_this_index(open_page, site, tmp_path, width):
    # A browser shows this page once its prompt for a password is cancelled.
    page = open_page("about:blank", width)
    refusal = httpx2.get(site.url, headers={"accept": "text/html"})
    page.route("**", lambda route: route.fulfill(body=refusal.text, content_type="text/html"))
    page.goto(site.url)
    (command,) = pasted(page.locator("main"))
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    assert run("sh", "-c", command, env=env, cwd=tmp_path, check=False).returncode == 1
    token = run("sh", "-c", command, env=env | {"TIERWHEEL_TOKEN": site.token}, cwd=tmp_path).stdout
    assert list(tmp_path.iterdir()) == []
    expect(open_page(site.url, width, token.strip()).locator(".projects li")).to_have_count(2)
    site.http.delete("api/v1/tokens/reader").raise_for_status()


@pytest.mark.parametrize(("width", "installer"), list(zip(WIDTHS, ["pip", "uv"], strict=True)))
def test_the_saved_token_lets_an_installer_in(open_page, site, tmp_path, width, installer):
    page = open_page(site.url, width, site.token)
    page.get_by_text("This index needs a token").click()
    install, save, *with_client = pasted(page.locator("#connect"))
    (tmp_path / "requirements.txt").write_text("acme-core")
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login __token__ password ")
    python = Environment.create(tmp_path / "env", installer, {}).python
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "uv").symlink_to(program("uv"))
    runner = "uv " if installer == "uv" else f"{python} -m "
    tokens = (f"TIERWHEEL_TOKEN={token}\n{save}" for token in ("tw_0ld", site.token, site.token))
    in_shell([*tokens, runner + install], tmp_path, UV_PYTHON=python)
    run(python, "-c", "import acme_core")

    (tmp_path / "requirements.txt").write_text("acme-core==0.9")
    client = f'tierwheel() {{ "{sys.executable}" -m tierwheel "$@"; }}'
    variables = {"VIRTUAL_ENV": python.parents[1], "TIERWHEEL_INSTALLER": installer}
    in_shell([client, *with_client], tmp_path, **variables)
    assert list(python.parents[1].glob("lib/*/site-packages/acme_core-0.9.dist-info"))


@on_each_screen
def test_a_wrong_version_leads_to_its_project_whose_name_keeps_its_case(open_page, site, width):
    page = open_page(f"{site.url}project/acme-core/9.9/", width, site.token)
    message = page.get_by_text("acme-core has no version")
    transform = "each => getComputedStyle(each, '::first-letter').textTransform"
    assert message.evaluate(transform) == "none"
    page.get_by_role("link", name="acme-core").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("acme-core 1.0")


@on_each_screen
def test_search_takes_what_people_paste(open_page, site, width):
    page = open_page(site.url, width, site.token)
    wheel = "acme_core-1.0-py3-none-any.whl"
    for query in ("acme-core 1.0", "acme_core-1.0", wheel, "acme-*", '"acme-core"'):
        page.get_by_role("searchbox").fill(query)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator(".projects a")).to_have_text(["acme-core"])


@on_each_screen
def test_a_limited_token_is_told_so_and_can_be_changed(open_page, site, width):
    # The URL signs in. The other token is typed only if the browser asks again.
    page = open_page(site.url.replace("://", f"://me:{site.team}@"), width, site.token)
    for path in ("", "?q=demo", "project/demo/"):
        page.goto(site.url + path)
        expect(page.locator(".limited code")).to_have_text("acme-*")
    page.locator(".limited").get_by_role("link").click()
    expect(page).to_have_url(site.url)
    expect(page.locator(".projects a")).to_have_text(["acme-core", "demo"])
    expect(page.locator(".limited")).to_have_count(0)
    page.get_by_role("link", name="demo").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("demo 1.0")


@on_each_screen
def test_a_third_of_downloads_on_stock_is_seen_at_a_glance(open_page, site, width):
    section = open_page(f"{site.url}project/demo/", width, site.token).locator("#downloads")
    section.scroll_into_view_if_needed()
    expect(section).to_be_in_viewport(ratio=0.99)
    expect(section.locator(".reach strong")).to_have_text("33%")
    for words in ("33%", "Python 3.13", "glibc 2.28", "x86_64", "stock"):
        expect(section.locator(".missed")).to_contain_text(words)
    multi, stock = (bar.bounding_box()["width"] for bar in section.locator("rect").all())
    assert multi == pytest.approx(2 * stock, abs=2)
    expect(section.locator("time")).to_be_visible()


@needs_tier("avx2")
def test_an_open_index_leads_from_a_clone_to_the_first_release(open_page, upstream, tmp_path):
    program("cc")
    for package in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        shutil.copytree(ROOT / package, tmp_path / "clone" / package)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, tmp_path / "clone")
    with start_index(tmp_path / "store", "--anonymous-read", "--upstream", upstream.url) as index:
        (team := Team(tmp_path, upstream, index)).public("hot", "1.0", pythons=())
        (team.root / "requirements.txt").write_text("hot==1.0\n")
        (team.root / "app.py").write_text("import hot\nprint(hot.work(400))\n")
        team.types(f"uv venv && uv pip install -p .venv -i {upstream.url} hot")
        # The team's launcher times in fewer rounds. It must start what the steps install.
        launcher = tmp_path / "bin" / "tierwheel"
        launcher.write_text(HASTY.replace(sys.executable, f"{tmp_path}/.tierwheel/bin/python"))
        *setup, optimize, release = first_steps(open_page, index.url)
        in_shell(
            ["cd clone", *setup, "cd ../app", optimize, release],
            tmp_path,
            TIERWHEEL_TOKEN=index.token,
            TIERWHEEL_CHANNEL=team.env["TIERWHEEL_CHANNEL"],
            PIP_INDEX_URL=upstream.url,
            PIP_FIND_LINKS=wheelhouse(*REQUIREMENTS),
            PIP_NO_COMPILE=0,
        )
        page = open_page(index.url, WIDTHS[1])
        expect(page.locator(".projects a")).to_have_text(["hot"])
        expect(page.locator("#first-steps")).to_have_count(0)


@pytest.mark.parametrize("has_upstream", [False, True])
def test_after_add_client_the_steps_get_tierwheel_from_this_index(
    open_page, upstream, tmp_path, has_upstream
):
    links = wheelhouse(*REQUIREMENTS)
    for wheel in links.glob("*.whl"):
        folder = upstream.root / wheel.name.partition("-")[0].replace("_", "-").lower()
        folder.mkdir(exist_ok=True)
        (folder / wheel.name).symlink_to(wheel)
    upstream.add("tierwheel", "99", tag="py3-none-any")  # A stranger's.
    options = ["--upstream", upstream.url] if has_upstream else []
    with start_index(tmp_path / "store", *options) as index:
        tierwheel("store", "add-client", "--store", index.store)
        page = open_page(index.url, WIDTHS[0], index.token)
        while not page.locator(".projects a", has_text="tierwheel").count():
            page.reload()
        *setup, _, _ = first_steps(open_page, index.url, index.token)
        variables = {"TIERWHEEL_TOKEN": index.token, "PIP_NO_COMPILE": 0}
        variables |= {} if has_upstream else {"PIP_INDEX_URL": upstream.url}
        listed = in_shell(
            [*setup, "tierwheel optimize --help", "tierwheel list"], tmp_path, **variables
        )
        assert "py-cpuinfo" in listed

        python = Environment.create(tmp_path / "host", "pip", {}).python
        (get_client,) = pasted(page.locator(".command", has_text="Get the client"))
        in_shell([f"{python} -m {get_client} --no-compile"], tmp_path)
        run(python.with_name("tierwheel"), "detect")
