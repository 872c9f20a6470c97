"""Runs checked programs, and differentiates them."""
