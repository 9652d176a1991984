"""Builds an annoy index of 768-dimensional vectors, and prints the time as JSON."""

import json
import random
import sys
import time

from annoy import AnnoyIndex

DIMENSIONS = 768
count = int(sys.argv[1]) if sys.argv[1:] else 2000

generator = random.Random(0)
vectors = [[generator.random() - 0.5 for _ in range(DIMENSIONS)] for _ in range(count)]
index = AnnoyIndex(DIMENSIONS, "angular")
index.set_seed(0)
for number, vector in enumerate(vectors):
    index.add_item(number, vector)

started = time.perf_counter()
index.build(100, n_jobs=1)
seconds = time.perf_counter() - started

nearest = [index.get_nns_by_vector(vector, 1)[0] for vector in vectors[:10]]
assert nearest == list(range(10)), "each vector must be its own nearest neighbour"
print(json.dumps({"seconds": seconds, "result": nearest}))
