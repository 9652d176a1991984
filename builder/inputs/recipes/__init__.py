"""Recipes: what to build, and with which settings for each tier and platform."""
