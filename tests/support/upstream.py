"""A plain file server that plays upstream. It counts requests, and can be told to misbehave."""

import threading
from collections import Counter
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler

from tests.support.servers import start_http
from tests.support.wheels import make_wheel, sha256_of


class StaticIndex(ExitStack):
    def __init__(self, root):
        super().__init__()
        self.root, self.requests, self.credentials = root, Counter(), set()
        self.status = self.redirect_to = None
        # A function of the handler, which answers every request in its own way.
        self.answer = None
        self.may_finish = threading.Event()
        self.may_finish.set()
        root.mkdir()
        self.url = self.enter_context(start_http(partial(_Handler, self, directory=root)))

    def add(self, name="demo", version="1.0", **options):
        return make_wheel(self.root / name, name, version, **options)

    def link(self, file, digest=None, base="", attributes="", status="active"):
        """Write its project's page, with this file alone."""
        href = f"{base}{file.name}#{digest or f'sha256={sha256_of(file)}'}"
        meta = f'<meta name="pypi:project-status" content="{status}">'
        page = f'{meta}<a href="{href}" {attributes}>{file.name}</a>'
        (file.parent / "index.html").write_text(page)


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, index, *arguments, **options):
        self.index = index
        super().__init__(*arguments, **options)

    def translate_path(self, path):
        """As in an S3 bucket, a bare + is a space."""
        return super().translate_path(path.replace("+", "%20"))

    def send_head(self):
        index = self.index
        index.requests[self.path.rpartition("/")[2] or self.path] += 1
        index.credentials.add(self.headers["authorization"])
        if index.answer:
            return index.answer(self)
        if index.status:
            return self.send_error(index.status)
        if index.redirect_to and self.path.endswith(".whl"):
            return self.reply(302, {"location": index.redirect_to + self.path[1:]})
        return super().send_head()

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def copyfile(self, source, output):
        output.write(source.read(500))
        if self.path.endswith(".whl"):
            self.index.may_finish.wait(60)
        super().copyfile(source, output)

    def log_message(self, *_):
        pass
