"""The index against its peers, nginx and a bare ASGI app. docs/reference/performance.md has the method."""
