"""Credentials from netrc and the keyring, a private CA, a proxy, and redirects."""

import http.client
import ssl
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.client_plugin.environments import drives_installers
from tests.support.programs import program, refusal, run, tierwheel
from tests.support.wheels import make_wheel
from tierwheel.http.credentials import keyring_login
from tierwheel.http.network import Network
from tierwheel.index.access import IndexAccess
from tierwheel.index.client import IndexClient, IndexRequestFailed

pytestmark = drives_installers

KEYRING_BACKEND = """
import keyring.backend
class Ring(keyring.backend.KeyringBackend):
    priority = 1
    def get_password(self, service, username):
        return {passwords!r}.get((service, username))
    def set_password(self, *_): pass
"""


@contextmanager
def serving(answer, tls=None):
    """A server on loopback. `answer` takes the request and gives (status, headers, body)."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, body = answer(self)
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_HEAD = do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/"
        server.shutdown()


def relay_to(index):
    """Answers as the index does, whichever host was asked for."""

    def answer(request):
        connection = http.client.HTTPConnection(urlsplit(index.url).netloc)
        target = urlsplit(request.path)._replace(scheme="", netloc="").geturl()
        connection.request(request.command, target, request.body, request.headers)
        with connection.getresponse() as response:
            return response.status, response.getheaders(), response.read()

    return answer


@pytest.fixture(scope="module")
def private_ca(tmp_path_factory):
    """The CA's PEM file, and a server's TLS settings with a certificate from it."""
    folder = tmp_path_factory.mktemp("ca")
    make = [program("openssl"), "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-days", "2"]
    authority = "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign"
    server = (
        "-subj /CN=index -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    for options in (authority, server):
        run(*make, *options.split(), cwd=folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return folder / "ca.pem", context


def test_the_token_may_be_in_netrc(with_pip_or_uv, tmp_path):
    token = with_pip_or_uv.variables.pop("TIERWHEEL_TOKEN")
    (tmp_path / "netrc").write_bytes(f"machine 127.0.0.1\r\nlogin me\r\npassword {token}".encode())
    with_pip_or_uv.install("avx2", "demo", env={"NETRC": tmp_path / "netrc"})
    assert with_pip_or_uv.tier_of("demo") == "avx2"


def test_the_token_beats_an_old_one_in_netrc(with_each_installer, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password old\n")
    with_each_installer.install("avx2", "demo", env={"NETRC": tmp_path / "netrc"})
    assert with_each_installer.tier_of("demo") == "avx2"


def test_the_token_may_be_in_the_keyring(with_uv, stocked, tmp_path):
    passwords = {(stocked.url, "__token__"): with_uv.variables.pop("TIERWHEEL_TOKEN")}
    (tmp_path / "ring.py").write_text(KEYRING_BACKEND.format(passwords=passwords))
    env = {"PYTHON_KEYRING_BACKEND": "ring.Ring", "PYTHONPATH": tmp_path}
    with_uv.install("avx2", "demo", env=env)
    assert with_uv.tier_of("demo") == "avx2"


def test_without_the_keyring_library_its_program_is_asked(monkeypatch, tmp_path):
    passwords = {("wheels.example.com", "__token__"): "secret"}
    (tmp_path / "ring.py").write_text(KEYRING_BACKEND.format(passwords=passwords))
    (tmp_path / "keyring").symlink_to(program("keyring"))
    monkeypatch.setitem(sys.modules, "keyring", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "ring.Ring")
    assert keyring_login("https://wheels.example.com/") == ("__token__", "secret")


@pytest.mark.parametrize(
    ("installer", "setting"), [("pip", "SSL_CERT_FILE"), ("uv", "PIP_CERT"), ("old-pip", "--cert")]
)
def test_a_private_ca_is_named_once_for_all(
    environment_with, stocked, private_ca, monkeypatch, installer, setting
):
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    environment, (ca, tls) = environment_with(installer), private_ca
    with serving(relay_to(stocked), tls) as url:
        environment.variables["TIERWHEEL_INDEX"] = url
        assert "PIP_CERT" in environment.refusal("install", "outranked")
        flags, env = ([setting, ca], {}) if setting == "--cert" else ([], {setting: ca})
        environment.install("avx2", *flags, "outranked", env=env)
    assert environment.tier_of("outranked") == "avx2"


@pytest.mark.parametrize(("installer", "variable"), [("pip", "http_proxy"), ("uv", "PIP_PROXY")])
def test_an_index_that_only_a_proxy_reaches(
    environment_with, stocked, dead_url, monkeypatch, installer, variable
):
    for name in ("no_proxy", "http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    environment = environment_with(installer)
    with serving(relay_to(stocked)) as proxy:
        environment.install("avx2", "--index", dead_url, "demo", env={variable: proxy})
    assert environment.tier_of("demo") == "avx2"


def test_the_token_does_not_follow_a_redirect_to_another_server():
    seen = []

    def record(request):
        seen.append(request.headers["Authorization"])
        return 200, [], b'{"scope": "read"}'

    with serving(record) as other, serving(lambda _: (302, [("Location", other)], b"")) as index:
        IndexClient(IndexAccess(index, "secret"), Network()).whoami()
        IndexClient(IndexAccess(other, "secret"), Network()).whoami()
    assert seen == [None, "Bearer secret"]


def test_a_login_page_is_not_taken_for_an_index():
    with serving(lambda _: (200, [], b"<html>Sign in")) as url:
        client = IndexClient(IndexAccess(url), Network())
        with pytest.raises(IndexRequestFailed, match=url):
            client.whoami()


def test_every_command_takes_the_ca_from_pip_and_the_token_from_netrc(
    stocked, private_ca, tmp_path
):
    ca, tls = private_ca
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {stocked.token}\n")
    (tmp_path / "pip.conf").write_text(f"[global]\ncert = {ca}\n")
    with serving(relay_to(stocked), tls) as url:
        env = {"TIERWHEEL_INDEX": url, "NETRC": tmp_path / "netrc"}
        for command in (
            ["publish", make_wheel(tmp_path, "guarded", tier="baseline")],
            ["list", "guarded"],
            ["yank", "guarded==1.0"],
            ["build", "--skip-published", "--matrix", tmp_path / "tierwheel.toml"],
        ):
            (tmp_path / "tierwheel.toml").write_text('name = "guarded"\nversion = "1.0"\n')
            assert "PIP_CERT" in refusal(*command, env=env)
            tierwheel(*command, env=env | {"PIP_CONFIG_FILE": tmp_path / "pip.conf"})


@pytest.mark.parametrize("command", ["list", "doctor"])
def test_every_command_repeats_a_request_as_often_as_pip_is_told_to(command):
    seen = []
    with serving(lambda request: seen.append(request) or (503, [], b"")) as url:
        assert tierwheel(command, "--index", url, env={"PIP_RETRIES": 1}, check=False).returncode
    assert len(seen) == 2


def test_an_upload_is_sent_whole_again_after_a_503(stocked, tmp_path):
    uploads = []

    def restart_once(request):
        if request.path.endswith("/publish"):
            uploads.append(request.body)
            if len(uploads) == 1:
                return 503, [], b""
        return relay_to(stocked)(request)

    wheel = make_wheel(tmp_path, "resent")
    with serving(restart_once) as url:
        assert "published" in tierwheel("publish", wheel, "--index", url, env=stocked.env).stdout
    assert [wheel.read_bytes() in body for body in uploads] == [True, True]


def test_asking_the_index_loads_no_compiled_package(stocked, tmp_path):
    for decoder in ("brotli", "zstandard"):
        (tmp_path / f"{decoder}.py").write_text("import os; os.abort()")
    assert stocked.url in tierwheel("doctor", env=stocked.env | {"PYTHONPATH": tmp_path}).stdout
