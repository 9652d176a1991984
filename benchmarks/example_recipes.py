"""Builds the example recipes for real, then times chroma-hnswlib against its stock wheel.

    python benchmarks/example_recipes.py [EXAMPLE...]

Takes some ten minutes at first, and seconds once the wheels are cached. Needs pip's index,
and an AVX2 CPU for the timing.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
BUILDABLE = ["annoy", "chroma-hnswlib", "levenshtein", "pywavelets"]
ROUNDS = 5


def output_of(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def compare_with_stock(wheel: str, scratch: Path) -> None:
    pythons = {}
    for name, requirement in {"stock": "chroma-hnswlib==0.7.6", "avx2": wheel}.items():
        venv.create(scratch / name, symlinks=True)
        pythons[name] = scratch / name / "bin" / "python"
        pip = [sys.executable, "-m", "pip", "--python", pythons[name]]
        output_of(*pip, "install", "--no-compile", "--only-binary=:all:", requirement)
    seconds: dict[str, list[float]] = {name: [] for name in pythons}
    for _ in range(ROUNDS):
        for name, python in pythons.items():
            answer = output_of(python, EXAMPLES / "workloads" / "hnswlib_index.py")
            seconds[name].append(json.loads(answer)["seconds"])
    stock, avx2 = map(statistics.median, seconds.values())
    print(f"chroma-hnswlib: stock {stock:.2f} s, avx2 {avx2:.2f} s, ratio {stock / avx2:.2f}")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for example in sys.argv[1:] or BUILDABLE:
            build = [sys.executable, "-m", "tierwheel", "build", EXAMPLES / example]
            jobs = json.loads(output_of(*build, "-o", scratch, "--json"))
            for job in jobs:
                print(f"{Path(job['wheel']).name}: audit {job['audit']}, test {job['test']}")
            if example == "chroma-hnswlib":
                (wheel,) = (job["wheel"] for job in jobs if job["tier"] == "avx2")
                compare_with_stock(wheel, Path(scratch))


if __name__ == "__main__":
    main()
