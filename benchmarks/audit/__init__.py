"""How well, and how fast, the audit judges public wheels."""
