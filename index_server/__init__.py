"""The index: a store, the views of it that installers read, and uploads into it."""
