"""Vector-bound: fingerprints and deduplicates the blocks of files, and keeps a catalogue."""

import json
import random
import sys

import lz4.frame
import ujson
import xxhash

chance = random.Random(sys.argv[1])
pool = [chance.randbytes(512).hex().encode() * 128 for _ in range(16)]
seen, catalogue, stored = set(), [], 0
for number in range(2000):
    blocks = chance.choices(pool, k=8)
    # Each replica's copy is checked under its own seed.
    sums = [xxhash.xxh3_64_intdigest(block, seed) for block in blocks for seed in range(8)]
    for block, digest in zip(blocks, sums[::8], strict=True):
        if digest not in seen:
            seen.add(digest)
            stored += len(lz4.frame.compress(block))
    catalogue.append(ujson.loads(ujson.dumps({"file": number, "sums": sums})))
print(json.dumps({"result": [stored, sum(sum(entry["sums"]) for entry in catalogue) % 2**32]}))
