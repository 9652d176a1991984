"""Runs the app under uvicorn, in one process or several."""

import ctypes
import errno
import gc
import logging
import os
import resource
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from index_server.app import create_app
from index_server.errors import DiskFull, Unavailable
from index_server.http.connections import KEEP_ALIVE_SECONDS, Connections
from index_server.maintenance.migrating import migrate
from index_server.options import Options
from index_server.storage.opening import open_store
from tierwheel.errors import TierwheelError

BACKLOG = 4096
# uvloop accepts one connection from a socket in each turn of its loop, and a busy turn is long.
# So a crowd would wait seconds to get in, unless the listener is there several times.
LISTENER_COPIES = 16
SHUTDOWN_SECONDS = 60
# Each connection needs one, and half of them are kept for the store and for upstream.
MAX_OPEN_FILES = 65536
# New objects between two looks for garbage. At Python's 700, a large page is walked many times.
GC_THRESHOLD = 50_000
_M_ARENA_MAX = -8


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise TierwheelError(
                f"port {port} is in use. Stop what listens there, or choose another with --port"
            ) from error
        raise TierwheelError(
            f"cannot listen on {host}, port {port} ({error.strerror}). Check --host and --port"
        ) from error


def serve(listener: socket.socket, location: str, options: Options, workers: int) -> None:
    """Until SIGTERM or SIGINT. Requests that are running then get time to end."""
    try:
        migrate(open_store(location))
    except (DiskFull, Unavailable):
        if options.upstream:  # Hosted projects need no migration, so a read-only store serves them.
            raise
    with ExitStack() as cleanup:
        if workers > 1:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tierwheel-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # Read as each worker starts.
            options = replace(options, metrics_folder=folder)
        config = uvicorn.Config(
            partial(_open_app, location, options),
            factory=True,
            workers=workers,
            lifespan="on",
            http=cast(Any, Connections(_allow_open_files() // 2).protocol),
            ws="none",
            backlog=BACKLOG,
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        copies = [listener, *(listener.dup() for _ in range(LISTENER_COPIES - 1))]
        if workers > 1:
            Multiprocess(config, sockets=copies).run()
        else:
            # uvicorn raises the signal again once it has stopped, but a clean stop is a success.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            uvicorn.Server(config).run(copies)


def _allow_open_files() -> int:
    """Many systems start a process with 1,024, and let it ask for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    if 0 <= soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (ValueError, OSError):  # macOS has a lower limit than it states.
            return soft
    return wanted


def _open_app(location: str, options: Options) -> ASGIApp:
    logging.basicConfig(format="%(levelname)s: %(message)s")
    # With a heap for each thread, glibc unmaps every chunk of a download and faults it in again.
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    gc.set_threshold(GC_THRESHOLD)
    return create_app(open_store(location), options)
