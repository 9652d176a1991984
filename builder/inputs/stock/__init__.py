"""The stock wheel: what a team would install if it did not rebuild, and how a tier differs."""
