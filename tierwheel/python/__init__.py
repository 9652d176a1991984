"""A Python interpreter, and pip's settings for it."""
