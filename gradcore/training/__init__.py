"""Training loops, run folders and sweeps."""
