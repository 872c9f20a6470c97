"""Programs and tensors to and from the messages of gradwire.v1."""
