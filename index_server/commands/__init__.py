"""The commands that run the index or work on its store."""
