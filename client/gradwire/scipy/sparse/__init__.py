"""`scipy.sparse` for values on the server."""
