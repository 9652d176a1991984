"""The routes, and the layers that every request passes."""
