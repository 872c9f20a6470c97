"""Values, views and the records of ops on them. Nothing here makes a call."""
