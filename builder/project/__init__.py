"""The project that a recipe speeds up: its own packages, and the environment of its lock."""
