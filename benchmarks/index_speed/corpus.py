"""The wheels that every server is given."""

import random

from tests.support.wheels import make_release, make_wheel

PAGES = {"sixty": 60, "thousand": 1000}
LARGE_BYTES = 64 * 1024**2
INSTALLED = [f"dependency{number}" for number in range(50)]
UPLOADS = 200
PURE = "py3-none-any"


def make_listed(folder):
    tiers = ("baseline", "sse4", "avx2", "avx512")
    return [
        wheel
        for name, files in PAGES.items()
        for version in range(files // len(tiers))
        for wheel in make_release(folder, name, f"1.{version}", tiers)
    ]


def make_installed(folder):
    chance = random.Random(0)
    return [
        make_wheel(folder, name, tag=PURE, files={f"{name}/data": chance.randbytes(200_000)})
        for name in INSTALLED
    ]


def make_large(folder):
    return make_wheel(folder, "large", files={"data": random.Random(0).randbytes(LARGE_BYTES)})


def make_uploads(folder, name, count=UPLOADS, projects=20):
    """New wheels of 100 kB, spread over some projects."""
    data = {"data": random.Random(0).randbytes(100_000)}
    return [
        make_wheel(folder, f"{name}{number % projects}", f"1.{number}", tag=PURE, files=data)
        for number in range(count)
    ]
