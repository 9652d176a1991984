"""The tier that a command works for, and why a host has no higher one."""
