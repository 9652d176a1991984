"""What one binary's instructions say: its functions, their features and their branches."""
