"""What the client costs, as ratios within one run: python -m benchmarks.client

The client runs from an environment that holds only its own dependencies, so that the bare
interpreter it is compared with is not slowed by the development tools' start-up hooks.
"""

import compileall
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import packaging
import urllib3

from tests.support import downloads
from tests.support.programs import ROOT, make_environment
from tests.support.servers import start_index
from tests.support.wheels import make_release, make_wheel

ROUNDS = 15
PACKAGES = 300


def site_of(python: Path) -> Path:
    return next(python.parents[1].glob("lib/*/site-packages"))


def compare(label: str, limit: float, ours: list, theirs: list, before=lambda: None) -> bool:
    """Runs the two in turn, so that a busy moment slows both."""
    seconds: list[list[float]] = [[], []]
    for _ in range(ROUNDS + 1):
        for command, times in zip((ours, theirs), seconds, strict=True):
            before()
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            times.append(time.perf_counter() - start)
    # The first round warms the caches.
    mine, other = (statistics.median(times[1:]) for times in seconds)
    ratio = mine / other
    print(f"{label:<38}{mine * 1000:7.0f} ms{other * 1000:7.0f} ms{ratio:8.2f}{limit:7}")
    return ratio <= limit


def make_client(folder: Path) -> Path:
    python = make_environment(folder)
    for dependency in (packaging, urllib3):
        (site_of(python) / dependency.__name__).symlink_to(dependency.__path__[0])
    (site_of(python) / "checkout.pth").write_text(str(ROOT))
    # As pip would have, when it installed them.
    for part in (ROOT / "tierwheel", ROOT / "client_plugin", packaging.__path__[0]):
        compileall.compile_dir(part, quiet=1)
    return python


def make_full_environment(folder: Path) -> Path:
    python = make_environment(folder / "full")
    for number in range(PACKAGES):
        wheel = make_wheel(folder, f"package{number}", tier="baseline")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site_of(python))
    return python


def compare_installs(folder: Path, tierwheel: list) -> list[bool]:
    python = make_environment(folder / "target")
    site = site_of(python)
    [pip] = downloads.tool("pip").parent.glob("lib/*/site-packages/pip")
    (site / "pip").symlink_to(pip)

    def empty_it() -> None:
        for installed in site.glob("bench*"):
            shutil.rmtree(installed)

    results = []
    with start_index(folder / "store") as index:
        os.environ.update(index.env)
        library = random.Random(0).randbytes(2 * 1024**2)
        names = [f"bench{number}" for number in range(10)]
        for name in names:
            index.upload(*make_release(folder, name, files={f"{name}/library.so": library}))
        for label, asked in [("one 2 MB wheel", names[:1]), ("ten 2 MB wheels", names)]:
            ours = [*tierwheel, "install", "--python", python, "--tier", "avx2", *asked]
            theirs = [python, "-m", "pip", "install", "--index-url", index.view("avx2"), *asked]
            results.append(compare(f"install {label} / pip", 1.15, ours, theirs, empty_it))
    return results


def main() -> int:
    for name in [name for name in os.environ if name.startswith(("PIP_", "TIERWHEEL_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(
            PIP_CONFIG_FILE=os.devnull,
            PIP_DISABLE_PIP_VERSION_CHECK="1",
            XDG_CONFIG_HOME=name,
            XDG_CACHE_HOME=name,
        )
        python = make_client(folder / "client")
        bare, tierwheel = [python, "-c", "pass"], [python, "-m", "tierwheel"]
        check = [*tierwheel, "check", "--offline", "--python", make_full_environment(folder)]
        print(f"{'':<38}{'ours':>10}{'other':>10}{'ratio':>8}{'limit':>7}")
        results = [
            compare("detect / bare Python", 6, [*tierwheel, "detect"], bare),
            compare(f"check of {PACKAGES} packages / bare Python", 20, check, bare),
            *compare_installs(folder, tierwheel),
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
