"""Detects the host's tier, runs the installer, and checks what is installed."""
