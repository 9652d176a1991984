"""The commands that close the gaps which `tierwheel.status` finds."""
