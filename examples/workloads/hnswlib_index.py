"""Builds an HNSW index of 768-dimensional vectors, and prints the time as JSON."""

import json
import sys
import time

import hnswlib
import numpy as np

DIMENSIONS = 768
count = int(sys.argv[1]) if sys.argv[1:] else 3000

vectors = np.random.default_rng(0).random((count, DIMENSIONS), dtype=np.float32)
index = hnswlib.Index(space="l2", dim=DIMENSIONS)
index.init_index(max_elements=count, random_seed=0)

started = time.perf_counter()
index.add_items(vectors, num_threads=1)
seconds = time.perf_counter() - started

index.set_ef(count)
nearest = index.knn_query(vectors[:10], k=1)[0].ravel().tolist()
assert nearest == list(range(10)), "each vector must be its own nearest neighbour"
print(json.dumps({"seconds": seconds, "result": nearest}))
