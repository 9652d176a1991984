"""What a build starts from: its recipe, its source, and the stock wheel that it must equal."""
