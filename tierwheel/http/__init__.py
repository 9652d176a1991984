"""The one HTTP stack: every request of every command, and of the index to its upstream."""

import sys

# urllib3 would load these where it finds them, and one of the wrong tier would kill `check`.
for decoder in ("brotli", "brotlicffi", "zstandard", "backports.zstd"):
    sys.modules.setdefault(decoder, None)  # type: ignore[arg-type]
