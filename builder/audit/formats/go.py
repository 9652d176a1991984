"""The level that a Go binary was built for, which its runtime demands before anything runs."""

import re

from builder.audit.formats.binary import Binary, tier_of_level
from tierwheel.tiers import BASELINE, Tier

# The linker puts the build's settings among the variables, in every format.
_BUILD_INFO = b"\xff Go buildinf:"
STATED_LEVEL = re.compile(rb"\nbuild\tGOAMD64=v([1-9])\n")
# The settings follow a line for each of the program's modules.
MAX_BUILD_INFO_BYTES = 1024**2


def go_tier_of(binary: Binary) -> Tier:
    """Baseline for any other binary."""
    for region in binary.loaded:
        if any(region.address in writable for writable in binary.writable):
            for start in range(region.address, region.end, MAX_BUILD_INFO_BYTES):
                data = binary.read(start, min(2 * MAX_BUILD_INFO_BYTES, region.end - start))
                if (found := data.find(_BUILD_INFO)) >= 0 and (
                    level := STATED_LEVEL.search(data, found)
                ):
                    return tier_of_level(int(level[1]))
    return BASELINE
