"""What is published, what each kind of host gets of it, and where that falls short.

It needs msgspec, so the client must not import it.
"""
