"""The index against its peers and nginx. docs/reference/performance.md has the method."""
