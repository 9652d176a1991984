"""Brings installed packages to the right tier, which no installer does by itself."""
