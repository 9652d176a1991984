"""What a CPU can run: asked of this machine, or read from a saved listing."""
