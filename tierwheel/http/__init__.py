"""The one HTTP stack: every request of every command, and of the index to its upstream."""
