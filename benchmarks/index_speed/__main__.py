"""python -m benchmarks.index_speed [PART ...]"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.index_speed import growth, peers, s3_requests, scale, servers, soak, upstream
from tests.support.downloads import tool
from tests.support.programs import run
from tests.support.s3 import BUCKET, start_s3

PARTS = {
    "install": peers.install,
    "uploads": peers.uploads,
    "downloads": peers.downloads,
    "pages": peers.pages,
    "soak": soak.compare,
    "large-projects": growth.large_projects,
    "upstream-page": upstream.first_request,
    "maintenance": growth.maintenance,
    "scale": scale.compare,
    "s3-requests": s3_requests.compare,
}


def main():
    parser = argparse.ArgumentParser(description="Measure the index. It takes two idle cores.")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    chosen = parser.parse_args().parts or PARTS
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    if missing := [name for name in ("wrk", "nginx", "taskset") if not shutil.which(name)]:
        sys.exit(f"install {', '.join(missing)} first")
    for name, requirements in servers.PEERS.items():
        installed = run(tool(*requirements) / "pip", "freeze").stdout.split()
        print(*(line for line in installed if line.startswith(name) and "common" not in line))

    # wrk, uv and the S3 server inherit this core. The server under test has the other.
    os.sched_setaffinity(0, {servers.CLIENT_CORE})
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "s3").mkdir()
        with start_s3(Path(scratch) / "s3") as settings:
            os.environ.update(settings)
            for part in chosen:
                folder = Path(scratch) / part
                folder.mkdir()
                stores = {
                    "tierwheel, folder": str(folder / "store"),
                    "tierwheel, S3": f"s3://{BUCKET}/{part}",
                }
                PARTS[part](folder, stores)


main()
