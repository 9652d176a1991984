"""Projects that are pulled through from another index, and cached in the store."""
