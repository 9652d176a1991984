"""The Python environment that is served: its interpreter, and what is installed there."""
