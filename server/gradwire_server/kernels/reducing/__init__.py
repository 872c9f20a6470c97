"""Ops that combine or order values along dims."""
