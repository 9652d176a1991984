"""`release` and `rollback`: bring the index and the lock to what the recipe asks for."""
