"""A service that finds the ten products most like each of some, by their embeddings."""

import numpy as np
from fastapi import FastAPI
from sklearn.neighbors import NearestNeighbors

embeddings = np.random.default_rng(0).normal(size=(5000, 256))
search = NearestNeighbors(n_neighbors=10, metric="manhattan").fit(embeddings)
app = FastAPI()


@app.get("/similar")
def similar(first: int, count: int) -> list[list[int]]:
    products = embeddings[first : first + count]
    return search.kneighbors(products, return_distance=False).tolist()
