"""What each array library needs to use the graph. None is imported before a caller uses it, but for NumPy."""
