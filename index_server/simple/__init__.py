"""The simple repository API: the pages that installers read."""
