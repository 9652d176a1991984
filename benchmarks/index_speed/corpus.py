"""The wheels that every server is given."""

import random
from dataclasses import dataclass
from pathlib import Path

from tests.support.wheels import make_release, make_wheel

PAGES = {"sixty": 60, "thousand": 1000}
LARGE_BYTES = 64 * 1024**2
INSTALLED = [f"dependency{number}" for number in range(50)]
UPLOADS = 200
PURE = "py3-none-any"


@dataclass(frozen=True)
class Corpus:
    folder: Path
    large: Path

    @property
    def wheels(self):
        return sorted(self.folder.glob("*.whl"))


def make_corpus(folder):
    chance = random.Random(0)
    for name, files in PAGES.items():
        for version in range(files // 4):
            make_release(folder, name, f"1.{version}", ("baseline", "sse4", "avx2", "avx512"))
    for name in INSTALLED:
        make_wheel(folder, name, tag=PURE, files={f"{name}/data": chance.randbytes(200_000)})
    large = make_wheel(folder, "large", files={"large/data": chance.randbytes(LARGE_BYTES)})
    return Corpus(folder, large)


def make_uploads(folder, name, count=UPLOADS, projects=20):
    """New wheels of 100 kB, spread over some projects."""
    data = {"data": random.Random(0).randbytes(100_000)}
    return [
        make_wheel(folder, f"{name}{number % projects}", f"1.{number}", tag=PURE, files=data)
        for number in range(count)
    ]
