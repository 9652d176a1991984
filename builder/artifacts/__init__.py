"""What lies in `dist/`: wheels, sdists and the results of `tierwheel bench`."""
