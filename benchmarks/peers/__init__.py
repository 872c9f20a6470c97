"""Other ways to do the same work. Each `start` is a context manager that gives a step function."""
