"""Nothing to gain: its time is in BLAS, which dispatches, in Python, and in copying memory."""

import json
import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import lz4.block
import numpy as np

generator = np.random.default_rng(int(sys.argv[1]))
readings = generator.normal(size=(600, 600))
weights, level, archived = np.eye(600), 0.0, 0
for _ in range(14):
    weights = weights @ readings / 25
    for reading in weights[:150].ravel().tolist():
        level = 0.9 * level + 0.1 * reading
    for _ in range(20):  # Noise does not compress, so lz4 only scans and copies it.
        archived += len(lz4.block.compress(readings.data))
print(json.dumps({"result": [round(level, 6), archived]}))
