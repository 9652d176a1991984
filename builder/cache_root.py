"""Moved to builder.cache."""

from builder.cache import add_cache_argument
from builder.cache import choose_cache as cache_root

__all__ = ["add_cache_argument", "cache_root"]
