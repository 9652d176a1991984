"""What a tiered wheel is: its name, its tags, its marker, and how to read one safely."""
