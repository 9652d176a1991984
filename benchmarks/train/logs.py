"""Parses, scrubs and splits a made-up server log with `regex`, and prints the time and a result.

usage: python logs.py SEED LINES
"""

import json
import random
import string
import sys
import time
from collections import Counter

import regex

ENTRY = regex.compile(
    r"(?P<host>\d{1,3}(?:\.\d{1,3}){3}) \[(?P<time>[^\]]+)\] "
    r'"(?P<method>GET|POST|PUT|DELETE) (?P<path>(?:/[\w.-]+)+)(?:\?\S*)?" '
    r"(?P<status>\d{3}) (?P<message>.*)"
)
PRIVATE = regex.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+|\b(?:\d{4}[ -]?){3}\d{4}\b")
TROUBLE = regex.compile(r"(?i)\b(?:time ?out|refused|denied|fail(?:ed|ure)?)\b")
WORD = regex.compile(r"\p{Lu}?\p{Ll}+(?:'\p{Ll}+)?|\p{N}+")


def make_log(seed, lines):
    chance = random.Random(seed)
    letters = string.ascii_lowercase + "éüß"
    words = ["".join(chance.choices(letters, k=chance.randint(2, 10))) for _ in range(500)]
    words += [word.title() for word in words[:100]] + ["Timeout", "refused", "FAILED"] * 4
    words += [f"{word}@{chance.choice(words)}.example" for word in words[:15]]
    words += [str(chance.randrange(10**digits)) for digits in (2, 4, 16) * 8]
    for _ in range(lines):
        host = ".".join(str(chance.randrange(256)) for _ in range(4))
        clock = f"{chance.randrange(24):02}:{chance.randrange(60):02}"
        path = "/".join(chance.choices(words[:500], k=chance.randint(1, 4)))
        request = f"{chance.choice(['GET', 'GET', 'POST', 'PUT', 'DELETE'])} /{path}"
        message = " ".join(chance.choices(words, k=chance.randint(5, 25)))
        yield f'{host} [{clock}] "{request}" {chance.choice([200, 200, 404, 500])} {message}'


def summarise(log):
    counts = Counter()
    for line in log:
        entry = ENTRY.match(line)
        message, hidden = PRIVATE.subn("*", entry["message"])
        counts[entry["status"]] += 1
        counts["hidden"] += hidden
        counts["trouble"] += bool(TROUBLE.search(message))
        counts["words"] += len(WORD.findall(message))
    return sorted(counts.items())


if __name__ == "__main__":
    log = list(make_log(*map(int, sys.argv[1:3])))
    started = time.process_time()
    result = summarise(log)
    print(json.dumps({"seconds": time.process_time() - started, "result": result}))
