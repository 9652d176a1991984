"""The vocabulary that the builder, the index and the client share, and the command's entry."""

__version__ = "0.2.0"
