"""Vector-bound: hashes items' features into vectors, indexes them, and finds look-alikes."""

import json
import random
import sys

import mmh3
import msgpack
from annoy import AnnoyIndex

DIMENSIONS, ITEMS = 768, 1500
chance = random.Random(sys.argv[1])
index = AnnoyIndex(DIMENSIONS, "angular")
index.set_seed(0)
for number in range(ITEMS):
    vector = [0.0] * DIMENSIONS
    for feature in msgpack.unpackb(msgpack.packb([chance.random() for _ in range(40)])):
        vector[mmh3.hash(str(feature)) % DIMENSIONS] += feature
    index.add_item(number, vector)
index.build(220, n_jobs=1)
print(json.dumps({"result": [index.get_nns_by_item(n, 1)[0] for n in range(0, ITEMS, 50)]}))
