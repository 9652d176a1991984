"""Stands between a build and its compilers, for the builder and for an installer."""
