"""Sends releases to an index, and manages them there, over HTTP."""
