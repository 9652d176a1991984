"""Judges a wheel's machine code against a tier, and executes none of it."""
