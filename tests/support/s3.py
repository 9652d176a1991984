"""Real S3 servers on loopback, and a proxy that puts faults in front of one."""

import json
import os
import socket
import struct
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.programs import program
from tests.support.servers import start_http

BUCKET = "wheels"
KEY, SECRET = "tests", "not-a-secret"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


def _minio(folder):
    port, console = free_ports(2)
    command = [program("minio"), "server", folder / "data", "--certs-dir", folder / "certs"]
    command += ["--address", f"127.0.0.1:{port}", "--console-address", f"127.0.0.1:{console}"]
    env = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    return command, port, env | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}


def _seaweedfs(folder):
    identity = {
        "name": KEY,
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{grpc}"
        for part in ("master", "volume", "filer", "s3")
        for grpc in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        program("weed"),
        f"-logdir={folder}",
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-master.telemetry=false",
        "-volume.max=100",
        "-s3",
        "-s3.port.iceberg=0",
        f"-s3.config={folder / 'identities.json'}",
        f"-s3.localSocket={folder / 's3.sock'}",
        f"-filer.localSocket={folder / 'filer.sock'}",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    return command, ports["s3.port"], {}


@contextmanager
def start_s3(folder, kind="seaweedfs"):
    """Yields the environment variables that point boto3 at a server with an empty BUCKET."""
    command, port, env = {"seaweedfs": _seaweedfs, "minio": _minio}[kind](folder)
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    log = folder / "output.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, stdout=output, stderr=output, cwd=folder, env=os.environ | env
        ) as process,
    ):
        try:
            _make_bucket(settings["AWS_ENDPOINT_URL"], process, log)
            yield settings
        finally:
            process.kill()


def _make_bucket(endpoint, process, log):
    client = boto3.client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        region_name="us-east-1",
        config=Config(retries={"total_max_attempts": 1}),
    )
    deadline = time.monotonic() + 90
    while True:
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"x" * 4096)
            return
        except (BotoCoreError, ClientError):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)


class FaultyProxy(ExitStack):
    """`fault` takes a request's method and path. It returns None, "stall", "reset", "cut" (half
    of the reply), "lose" (all of it, though the request is carried out), or a status and a code.
    """

    def __init__(self, endpoint):
        super().__init__()
        self.target = endpoint.removeprefix("http://")
        self.fault = lambda method, path: None
        self.closed = threading.Event()
        self.url = self.enter_context(start_http(partial(_Forwarder, self))).rstrip("/")
        self.callback(self.closed.set)


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, proxy, *arguments):
        self.proxy = proxy
        with suppress(ConnectionError):
            super().__init__(*arguments)

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        fault = self.proxy.fault(self.command, self.path)
        if isinstance(fault, tuple):
            error = f"<Error><Code>{fault[1]}</Code></Error>".encode()
            return self._reply(fault[0], [("content-length", len(error))], error)
        if fault == "stall":
            self.proxy.closed.wait(30)
        if fault not in ("stall", "reset"):
            with closing(HTTPConnection(self.proxy.target)) as server:
                headers = {name: v for name, v in self.headers.items() if name != "Expect"}
                server.request(self.command, self.path, body or None, headers)
                answer = server.getresponse()
                content = answer.read()
            headers = [each for each in answer.getheaders() if each[0] != "Transfer-Encoding"]
            if answer.chunked:
                headers.append(("content-length", len(content)))
            if fault != "lose":
                self._reply(
                    answer.status, headers, content[: len(content) // 2] if fault else content
                )
        if fault:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        return None

    do_PUT = do_HEAD = do_DELETE = do_POST = do_GET

    def _reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
