"""The precision of products on a GPU, and PyTorch's choice among its attention kernels, of which there is one here."""

from __future__ import annotations

from gradcore import cuda
from gradcore.backends.cudnn import flags


class _Matmul:
    #: Sums of 16-bit floats are always taken in float32.
    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = False

    @property
    def allow_tf32(self) -> bool:
        return cuda.get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        cuda.set_float32_matmul_precision("high" if allowed else "highest")

    @property
    def fp32_precision(self) -> str:
        return "tf32" if self.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        self.allow_tf32 = precision == "tf32"


def _prefer_kernel(enabled: bool) -> None:
    pass


matmul = _Matmul()
is_built = cuda.is_available
sdp_kernel = flags
enable_flash_sdp = enable_mem_efficient_sdp = enable_math_sdp = enable_cudnn_sdp = _prefer_kernel

__all__: list[str] = []
