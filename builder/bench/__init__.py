"""Measures a release's tiers against each other and against the stock wheel."""
