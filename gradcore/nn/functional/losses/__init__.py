"""Losses. None of them broadcasts its target."""
