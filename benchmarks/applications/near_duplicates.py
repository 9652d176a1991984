"""Finds near-duplicate documents, by comparing fingerprints of their phrases.

usage: python app.py [SEED]
"""

import json
import random
import sys
from itertools import pairwise

import msgpack
import xxhash
from bitarray import bitarray
from bitarray.util import count_xor

BITS, DOCUMENTS = 65536, 900


def documents(chance):
    """Every tenth one is an edited copy of the one before."""
    vocabulary = [chance.randbytes(4).hex() for _ in range(5000)]
    for number in range(DOCUMENTS):
        if number % 10 < 9:
            words = chance.choices(vocabulary, k=100)
        words[chance.randrange(100)] = "edited"
        yield words


def fingerprint(words):
    bits = bitarray(BITS)
    for phrase in pairwise(words):
        bits[xxhash.xxh64_intdigest(" ".join(phrase).encode()) % BITS] = 1
    return bits


prints = list(map(fingerprint, documents(random.Random(sys.argv[1] if sys.argv[1:] else 0))))
pairs = [(a, b) for a in range(DOCUMENTS) for b in range(a) if count_xor(prints[a], prints[b]) < 40]
print(json.dumps({"result": [len(pairs), xxhash.xxh64_hexdigest(msgpack.packb(pairs))]}))
