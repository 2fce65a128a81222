"""Convolution, pooling and padding."""

__all__: list[str] = []
