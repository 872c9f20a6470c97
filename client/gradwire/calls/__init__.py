"""Direct calls, on local tensors: the exchange, tiles, and what backward needs."""
