"""Builds and tests the example recipes for real.

    python benchmarks/example_recipes.py [EXAMPLE...]

Name pillow, scikit-learn or llama-cpp-python to build those, which take longer.
The others take some ten minutes at first, and seconds once cached. It needs pip's index.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
BUILDABLE = ["annoy", "chroma-hnswlib", "levenshtein", "pywavelets"]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for example in sys.argv[1:] or BUILDABLE:
            build = [sys.executable, "-m", "tierwheel", "build", str(EXAMPLES / example)]
            for job in json.loads(subprocess.check_output([*build, "-o", scratch, "--json"])):
                print(f"{Path(job['wheel']).name}: audit {job['audit']}, test {job['test']}")


if __name__ == "__main__":
    main()
