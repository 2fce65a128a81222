"""Gradients of your own, and gradients as values."""

__all__: list[str] = []
