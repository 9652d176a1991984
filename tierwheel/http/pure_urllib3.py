"""urllib3 without its compiled decoders. One of the wrong tier would kill `check` as it loads.

urllib3 looks for them as it is imported, so they are hidden for just that long.
"""

import sys

__all__ = ["urllib3"]

_hidden = {"brotli", "brotlicffi", "backports.zstd"} - sys.modules.keys()
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]
try:
    import urllib3.connection
finally:
    for _name in _hidden:
        del sys.modules[_name]
