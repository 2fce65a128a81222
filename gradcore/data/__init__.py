"""Data sets and loaders. `gradcore.utils.data` has the public names."""
