"""Layers for signals and images."""

__all__: list[str] = []
