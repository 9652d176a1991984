"""Talks to an index: finds the credentials, and reads its pages."""
