"""Standing in for PyTorch, so that a script runs with its imports unchanged. Internal: `gradcore run` is the way in."""
