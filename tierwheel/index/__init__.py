"""Talks to an index: where it is, how to get in, and what its pages list."""
