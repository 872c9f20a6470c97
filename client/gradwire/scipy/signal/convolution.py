"""Convolution, correlation and the median filter."""

__all__: list[str] = []
