"""pip and uv: what they are told, how they are set up, and how they are run."""
