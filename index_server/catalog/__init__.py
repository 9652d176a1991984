"""Hosted projects: their manifests, the rules for changing them, and what each tier sees."""
