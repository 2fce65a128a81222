"""PyTorch's switches for the libraries under it. Only `cuda.matmul.allow_tf32` has anything to switch here.

The devices' own code is in the packages `gradcore_cpu` and `gradcore_cuda`.
"""

from gradcore.backends import cuda, cudnn, mkldnn, mps

__all__ = ["cuda", "cudnn", "mkldnn", "mps"]
