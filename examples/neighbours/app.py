"""Finds the ten most similar products for each of 1,000, by the distance of their embeddings."""

import json
import time

import numpy as np
from sklearn.neighbors import NearestNeighbors

embeddings = np.random.default_rng(0).normal(size=(5000, 256))

started = time.perf_counter()
search = NearestNeighbors(n_neighbors=10, metric="manhattan").fit(embeddings)
similar = search.kneighbors(embeddings[:1000], return_distance=False)
print(json.dumps({"result": int(similar.sum()), "seconds": time.perf_counter() - started}))
