"""Branchy: sorts log lines into incidents, by masking what varies and counting each kind."""

import json
import random
import sys
from collections import Counter

import mmh3
import msgpack
import regex

WORDS = "user session cache disk worker retry upstream timeout denied closed queue shard".split()  # noqa: SIM905
MASKS = [
    (regex.compile(r"\b(?:\d{1,3}\.){3}\d{1,3}(?::\d+)?\b"), "<address>"),
    (regex.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+"), "<email>"),
    (regex.compile(r"(?:/[\w.-]+){2,}/?"), "<path>"),
    (regex.compile(r"\b(?:[0-9a-f]{2}){4,}\b"), "<id>"),
    (regex.compile(r"(?i)\b\d+(?:\.\d+)?\s?(?:ms|s|kb|mb)\b"), "<amount>"),
]
# People mistype these in their own messages.
ALARMS = regex.compile(r"(?i)\b(?:timeout|denied|overflow){e<=1}\b")


def log_lines(chance, count):
    for _ in range(count):
        parts = chance.choices(WORDS, k=24)
        parts += [
            "10.{}.{}.7:8080".format(*chance.sample(range(250), 2)),
            f"{chance.choice(WORDS)}@example.com",
            "/srv/" + "/".join(chance.choices(WORDS, k=3)),
            f"{chance.getrandbits(48):012x}",
            f"{chance.randrange(900)} ms",
        ]
        chance.shuffle(parts)
        yield " ".join(parts)


chance = random.Random(sys.argv[1])
kinds, alarms = Counter(), 0
for line in chance.choices(list(log_lines(chance, 1000)), k=10_000):
    alarms += len(ALARMS.findall(line))
    for pattern, mask in MASKS:
        line = pattern.sub(mask, line)
    kinds[mmh3.hash(line[:12])] += 1
summary = msgpack.packb(sorted(kinds.items()))
print(json.dumps({"result": [len(kinds), alarms, mmh3.hash(summary)]}))
