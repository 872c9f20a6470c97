"""Sliding windows, and the reductions and correlations over them that never copy the windows out."""
