"""Who gets what: the kinds of host, the one rule, and the gaps in its answers. All pure."""
