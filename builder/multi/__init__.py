"""One wheel that holds several tiers, among which glibc's loader picks at import."""
