"""What client and server agree on: messages, the tensor codec, framing and shape rules."""
