"""Tokens, the CI identities that are traded for them, and what each one may do."""
