"""The highest tier that the build machine itself can run."""

import functools
import json
import subprocess
import sys

from tierwheel.tiers import BASELINE, TIER_BY_NAME, Tier


@functools.cache
def host_tier() -> Tier:
    """Asks the client by its command, since the parts never import each other."""
    command = [sys.executable, "-P", "-m", "tierwheel", "detect", "--json", "--tier", BASELINE.name]
    answer = subprocess.run(command, capture_output=True, check=True)
    # `tier` may be the user's choice; `cpu_tier` is what was detected.
    return TIER_BY_NAME[json.loads(answer.stdout)["cpu_tier"]]
