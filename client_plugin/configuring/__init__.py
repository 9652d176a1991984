"""Points pip and `uv pip` at a view: for one command, or for good."""
