"""How much freedom a compiler has with floating-point arithmetic."""

from enum import StrEnum


class Math(StrEnum):
    """From the strictest to the loosest."""

    # Only what the project's own flags allow.
    STRICT = "strict"
    # Also fuse multiply and add.
    FUSED = "fused"
    # Also reorder sums. NaN, infinity and subnormal numbers keep their meaning.
    RELAXED = "relaxed"
