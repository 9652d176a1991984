"""Finds the compilers and interpreters, and gets a tier's flags to them."""
