"""Step speed beside PyTorch and JAX: `make bench`, or `python -m benchmarks.speed --help`."""
