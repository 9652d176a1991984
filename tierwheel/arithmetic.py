"""How much freedom a compiler has with floating-point arithmetic."""

from enum import StrEnum

# Unlike -ffast-math, these assume nothing about NaN, infinity or subnormal numbers.
_REORDERING = ("-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math", "-fno-math-errno")
NO_VECTORS = ("-fno-tree-loop-vectorize", "-fno-tree-slp-vectorize")


class Math(StrEnum):
    """From the strictest to the loosest. Its flags are those of gcc, gfortran and clang."""

    # Only what the project's own flags allow.
    STRICT = "strict"
    # Also fuse multiply and add.
    FUSED = "fused"
    # Also reorder sums. NaN, infinity and subnormal numbers keep their meaning.
    RELAXED = "relaxed"

    @property
    def contraction(self) -> str:
        return "-ffp-contract=off" if self is Math.STRICT else "-ffp-contract=fast"

    @property
    def reordering(self) -> tuple[str, ...]:
        return _REORDERING if self is Math.RELAXED else ()
