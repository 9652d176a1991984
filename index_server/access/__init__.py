"""Tokens, and what each one may do."""
