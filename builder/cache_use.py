"""Moved to builder.cache."""

from builder.cache import filled_once, in_use

__all__ = ["filled_once", "in_use"]
