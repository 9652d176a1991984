"""Makes a compiled wheel work away from the machine that built it."""
