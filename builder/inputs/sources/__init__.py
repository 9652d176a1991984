"""Turns a folder, sdist, requirement or git URL into a tree of files with a digest."""
