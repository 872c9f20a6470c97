"""The callers' array libraries. torch and SciPy are imported only once a caller has passed their types."""
