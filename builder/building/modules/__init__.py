"""Rebuilds single modules, and lays them over the stock wheel."""
