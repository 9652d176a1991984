"""Lock files of every kind, as one model."""
