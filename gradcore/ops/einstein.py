"""Products in Einstein's notation, as a chain of matrix products."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.ops.operands import unpacked

#: A letter; or for a dimension under "...", its position counted from the right.
Label = str | int

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def size(self, labels: Sequence[Label]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[Label]) -> Tensor:
        return self.tensor.permute([self.labels.index(label) for label in labels])

    def summed_to(self, kept: Collection[Label]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = self.tensor.sum(axes, dtype=self.tensor.dtype) if axes else self.tensor
        return _Term(total, [label for label in self.labels if label in kept])


def _labels(text: str, unnamed: int) -> list[Label]:
    before, dots, after = text.partition("...")
    return [*before, *(range(-unnamed, 0) if dots else ()), *after]


def _term(text: str, x: Tensor, sizes: dict[Label, int]) -> _Term:
    """An operand, stretched to the size that each label has, with a repeated label's diagonal taken."""
    labels = _labels(text, x.ndim - len(text.replace(".", "")))
    x = x.expand([sizes[label] for label in labels])
    for label in list(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            x = x.diagonal(0, first, second)
            labels = [*(other for axis, other in enumerate(labels) if axis not in (first, second)), label]
    return _Term(x, labels)


def _sizes(texts: Sequence[str], operands: Sequence[Tensor]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for text, x in zip(texts, operands, strict=True):
        labels = _labels(text, x.ndim - len(text.replace(".", "")))
        if len(labels) != x.ndim:
            raise ShapeError(f"einsum got the labels {text!r} for a tensor of shape {x.shape}. Give one per dimension.")
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = label if isinstance(label, str) else "..."
                raise ShapeError(f"einsum got the sizes {sizes[label]} and {size} for {name!r}. They must agree.")
    return sizes


def _product(a: _Term, b: _Term, needed: Collection[Label]) -> _Term:
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    depth = [label for label in a.labels if label not in needed]
    rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    left = a.ordered(batch + rows + depth).reshape(*a.size(batch), prod(a.size(rows)), prod(a.size(depth)))
    right = b.ordered(batch + depth + columns).reshape(*a.size(batch), prod(a.size(depth)), prod(b.size(columns)))
    product = left @ right if depth else left * right
    return _Term(product.reshape(a.size(batch + rows) + b.size(columns)), batch + rows + columns)


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Multiply tensors, from left to right, and sum over the labels that the output lacks: `"ij,jk->ik"`."""
    tensors = unpacked("einsum", operands)
    match = re.fullmatch(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?", str(equation).replace(" ", ""))
    if match is None or len(texts := match[1].split(",")) != len(tensors):
        raise ArgumentError(f'einsum got {equation!r} for {len(tensors)} tensors. Give each a term, as in "ij,jk->ik".')
    sizes = _sizes(texts, tensors)
    once = "".join(sorted(letter for letter in match[1] if letter.isalpha() and match[1].count(letter) == 1))
    output = _labels(f"...{once}" if match[2] is None else match[2], sum(isinstance(label, int) for label in sizes))
    if len(set(output) & set(sizes)) < len(output):
        raise ArgumentError(f"einsum got {equation!r}. Each label of the output must be in an input, and not repeat.")
    result, *rest = [_term(text, x, sizes) for text, x in zip(texts, tensors, strict=True)]
    while rest:
        result = _product(result, rest.pop(0), {*output, *(label for term in rest for label in term.labels)})
    return result.summed_to(output).ordered(output).contiguous()
