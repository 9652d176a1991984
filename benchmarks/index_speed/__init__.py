"""The index against its peers, nginx and a bare ASGI app. docs/performance.md has the method."""
