"""Getting calls to a server and back, whatever fails on the way."""
