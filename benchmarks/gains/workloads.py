"""A typical hot call of each package. `python workloads.py NAME` prints its time and result."""

import json
import random
import sys
import time


def xxh3():
    import xxhash

    block = random.Random(0).randbytes(256 * 1024)
    return lambda: sum(xxhash.xxh3_64_intdigest(block) for _ in range(5000))


def median_string():
    import Levenshtein

    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefgh", k=200)) for _ in range(200)]
    return lambda: Levenshtein.median(words)


def move_mean():
    import bottleneck
    import numpy as np

    values = np.random.default_rng(0).random(100_000)
    return lambda: [float(bottleneck.move_mean(values, 50)[-1]) for _ in range(400)][-1]


def idwt():
    import numpy as np
    import pywt

    low, high = np.random.default_rng(0).random((2, 50_000))
    return lambda: [pywt.idwt(low, high, "db8")[:5].tolist() for _ in range(100)][-1]


WORKLOADS = {each.__name__: each for each in (xxh3, median_string, move_mean, idwt)}

if __name__ == "__main__":
    work = WORKLOADS[sys.argv[1]]()
    started = time.perf_counter()
    result = work()
    print(json.dumps({"seconds": time.perf_counter() - started, "result": result}))
