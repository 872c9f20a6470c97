"""Ops that make dense tensors, or move their values: views, padding, indexing and writes."""
