"""Decides what a build will do, and checks that it can, before anything is compiled."""
