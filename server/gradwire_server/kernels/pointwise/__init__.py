"""Ops that work value by value, and random draws."""
