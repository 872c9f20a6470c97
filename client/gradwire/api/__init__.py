"""The client and its public ops."""
