"""Tensors under NumPy's names and the array API's. Internal: a tensor's protocol methods load it."""
