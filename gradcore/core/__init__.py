"""Tensors, autograd, arenas, random streams and the backend interface. Import public names from `gradcore`."""
