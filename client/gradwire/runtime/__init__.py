"""Values on the server: pending ops, the pipeline, the table of buffers, and recovery."""
