"""Drives a server with wrk, and takes medians fairly."""

import json
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.programs import run

ROUNDS = 3
IDLE_SECONDS = 300
# What pip sends.
PIP_HEADERS = {
    "Accept": "application/vnd.pypi.simple.v1+json, "
    "application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01",
    "Accept-Encoding": "gzip, deflate",
    "User-Agent": "pip/25.0",
}


@dataclass(frozen=True)
class Load:
    requests: int
    bytes: int
    seconds: float
    p99_ms: float
    errors: int


def wrk(server, url, seconds, connections=32):
    headers = (f"-H{name}: {value}" for name, value in (PIP_HEADERS | server.headers).items())
    script = Path(__file__).with_name("report.lua")
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s", "-s", script]
    load = Load(**json.loads(run("wrk", *options, *headers, url).stdout.splitlines()[-1]))
    assert load.errors == 0, f"{server.name} failed {load.errors} requests"
    return load


def medians(subjects, measure, rounds=ROUNDS):
    """In turns, so that a slow spell of the machine falls on all alike."""
    figures = {subject.name: [] for subject in subjects}
    for _ in range(rounds):
        for subject in subjects:
            wait_for_idle_cores()
            figures[subject.name].append(measure(subject))
    return {name: statistics.median(values) for name, values in figures.items()}


def wait_for_idle_cores():
    """One server's background work must not fall into another's turn."""
    deadline, processes = time.monotonic() + IDLE_SECONDS, psutil.Process().children(recursive=True)

    def cpu_seconds():
        return sum(sum(each.cpu_times()[:2]) for each in processes if each.is_running())

    while True:
        before = cpu_seconds()
        time.sleep(0.2)
        if cpu_seconds() - before < 0.03:
            return
        assert time.monotonic() < deadline, "a server never comes to rest"


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(title, figures, form, against):
    print(f"\n{title}")
    for name, figure in figures.items():
        ratios = "".join(f"  {figure / figures[other]:7.2f}x {other}" for other in against)
        print(f"  {name:<30}{figure:>10{form}}{ratios}", flush=True)
