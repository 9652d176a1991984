"""Sends the service its usual requests, and prints a checksum of the answers."""

import sys
import zlib
from urllib.request import urlopen

url = f"http://127.0.0.1:{sys.argv[1]}/similar?count=50&first="
print(zlib.crc32(b"".join(urlopen(f"{url}{first}").read() for first in range(0, 600, 50))))
