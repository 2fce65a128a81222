"""Whether tensors hold the same values."""

from __future__ import annotations

from gradcore.core.tensor import Tensor, method
from gradcore.ops.operands import promoted, require_tensor


@method()
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `|input - other| <= atol + rtol * |other|`, element by element."""
    require_tensor("isclose", input, other)
    a, b = promoted("isclose", input.detach(), other.detach())
    x, y = (a, b) if a.is_floating_point() else (a.double(), b.double())
    distance = (x - y).abs()
    close: Tensor = (a == b) | (distance.isfinite() & (distance <= atol + rtol * y.abs()))
    return close | (a.isnan() & b.isnan()) if equal_nan else close


@method()
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@method()
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and values."""
    require_tensor("equal", input, other)
    return input.shape == other.shape and bool((input == other).all())


def isin(elements: Tensor, test_elements: Tensor, *, invert: bool = False) -> Tensor:
    """Whether each of `elements` is among `test_elements`."""
    require_tensor("isin", elements, test_elements)
    found = (elements.unsqueeze(-1) == test_elements.flatten()).any(-1)
    return ~found if invert else found
