"""What each kind of host gets from the index, and what would close each gap."""
