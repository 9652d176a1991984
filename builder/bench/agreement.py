"""Whether two runs computed the same `result`."""

import json
import math
from contextlib import suppress

# No relative tolerance would let a rounding error pass for zero.
_NEARLY_ZERO = 1e-12
_SHOWN_CHARACTERS = 60


def difference(found: object, expected: object, tolerance: float) -> str | None:
    """The first place where two JSON values part, as in `result[2] is 0.5, not 0.7`."""
    pending = [("result", found, expected)]
    while pending:
        place, ours, theirs = pending.pop()
        place = shortened(place)
        if isinstance(ours, list) and isinstance(theirs, list):
            if len(ours) != len(theirs):
                return f"{place} has {len(ours)} items, not {len(theirs)}"
            pending += [(f"{place}[{n}]", ours[n], theirs[n]) for n in reversed(range(len(ours)))]
        elif isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
            pending += [(f"{place}[{key!a}]", ours[key], theirs[key]) for key in reversed(ours)]
        elif not _agree(ours, theirs, tolerance):
            return f"{place} is {shortened(json.dumps(ours))}, not {shortened(json.dumps(theirs))}"
    return None


def _agree(ours: object, theirs: object, tolerance: float) -> bool:
    """Two integers are counts or checksums, and must be equal."""
    if {type(ours), type(theirs)} in ({float}, {float, int}):
        assert isinstance(ours, int | float)
        assert isinstance(theirs, int | float)
        with suppress(OverflowError):
            both_nan = math.isnan(ours) and math.isnan(theirs)
            return both_nan or math.isclose(ours, theirs, rel_tol=tolerance, abs_tol=_NEARLY_ZERO)
    return type(ours) is type(theirs) and ours == theirs


def shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."
