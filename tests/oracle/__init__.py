"""PyTorch's own tables of ops, modules and optimizers, run against gradcore. `make porting` runs them."""
