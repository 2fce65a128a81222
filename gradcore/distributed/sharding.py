"""Optimizer state that is divided among the ranks (stage 1 of Rajbhandari et al., 2020)."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcore.core.autograd import evaluate
from gradcore.core.errors import ArgumentError
from gradcore.core.op import wrap
from gradcore.core.tensor import Tensor
from gradcore.distributed.buckets import Bucket, Flat
from gradcore.distributed.world import Collectives, World
from gradcore.nn.utils import clip_to_norm
from gradcore.ops.creation import asarray
from gradcore.optim.optimizer import Optimizer
from gradcore.optim.state import State, pack, unpack
from gradcore.optim.stepping import RuleOptimizer


class _Piece(NamedTuple):
    """The elements of a parameter that this rank updates. The optimizer sees `weights` in the parameter's place."""

    span: slice
    weights: Tensor
    grad: Tensor

    def cut(self, whole: Tensor) -> Tensor:
        return whole.reshape(-1)[self.span]


class _Slice:
    """This rank's part of a bucket, cut without regard to where parameters end."""

    def __init__(self, bucket: Bucket, world: World) -> None:
        length = bucket.grads.length // world.size
        spans, start = {}, world.rank * length
        for p in bucket.parameters:
            if span := range(p.numel())[max(start, 0) : max(start + length, 0)]:
                spans[p] = slice(span.start, span.stop)
            start -= p.numel()
        shapes = [(span.stop - span.start,) for span in spans.values()]
        self.bucket = bucket
        self.weights, self.grads = (Flat(bucket.parameters[0], shapes, length) for _ in range(2))
        self.pieces = dict(zip(spans, map(_Piece, spans.values(), self.weights.parts, self.grads.parts), strict=True))
        for piece in self.pieces.values():
            piece.weights._requires_grad, piece.weights._grad_buffer = True, piece.grad


def shardable(optimizer: Optimizer | None) -> RuleOptimizer:
    if (
        not isinstance(optimizer, RuleOptimizer)
        or not optimizer._elementwise
        or type(optimizer).step is not RuleOptimizer.step
    ):
        raise ArgumentError(
            "shard=True cuts parameters anywhere, so it needs an optimizer that updates each weight on its own, "
            f"such as AdamW or SGD, not {type(optimizer).__name__}."
        )
    return optimizer


class Shards:
    """Reduce-scatter the gradients, run the optimizer's own rule on this rank's slice, all-gather the weights."""

    def __init__(self, optimizer: RuleOptimizer, buckets: Sequence[Bucket], world: World, link: Collectives) -> None:
        earlier = optimizer.state_dict()
        self._optimizer, self._world, self._link = optimizer, world, link
        self._slices = [_Slice(bucket, world) for bucket in buckets]
        self._pieces = {p: piece for part in self._slices for p, piece in part.pieces.items()}
        optimizer._stand_ins = {
            p: self._pieces[p].weights if p in self._pieces else None for bucket in buckets for p in bucket.parameters
        }
        self.load_state(earlier)

    def step(self, reached: Container[Tensor], max_norm: float | Tensor | None) -> None:
        """`reached` are the parameters that have gradients. The buckets hold this rank's weighted ones."""
        for part in self._slices:
            part.grads.fill(part.bucket.grads.send(self._link.reduce_scatter, part.grads))
        for p, piece in self._pieces.items():
            piece.weights._write(piece.cut(p)._read())
            piece.weights._show_grad(piece.grad if p in reached else None)
        if max_norm is not None:
            grads = [piece.grad for p, piece in self._pieces.items() if p in reached]
            clip_to_norm(grads, self._norm(grads), max_norm)
        self._optimizer._apply()
        for part in self._slices:
            updated = part.weights.send(self._link.all_gather, part.bucket.grads)
            for p, weights in zip(part.bucket.parameters, updated, strict=True):
                if p in reached:
                    p._write(weights)
                p._show_grad(None)

    def _norm(self, grads: Sequence[Tensor]) -> Tensor:
        def global_norm(xp: Any, *arrays: Any) -> Any:
            squares = sum((xp.astype(xp.sum(g * g), xp.float64) for g in arrays), xp.zeros((1,), dtype=xp.float64))
            return xp.sqrt(xp.reshape(xp.external(self._link.all_reduce, squares, (1,)), ()))

        backend = self._slices[0].bucket.parameters[0]._backend
        return wrap(evaluate(backend, global_norm, [grad._read() for grad in grads], {}), backend)

    def whole_state(self) -> dict[str, Any]:
        """The state dict that an unsharded optimizer would have, gathered on the CPU a parameter at a time."""
        optimizer, states = self._optimizer, {}
        for p in optimizer._parameters():
            own = optimizer.state.get(self._pieces[p].weights if p in self._pieces else p, {})
            if p not in optimizer._stand_ins:
                states[p] = own
                continue
            parts = [part for part in self._world.gather({name: x.numpy() for name, x in own.items()}) if part]
            states[p] = {name: _whole(p, [part[name] for part in parts]) for name in (parts[0] if parts else ())}
        return pack(optimizer._groups(), states)

    def load_state(self, state_dict: Mapping[str, Any]) -> None:
        groups, states = unpack(self._optimizer, state_dict)
        own: dict[Tensor, State] = {}
        for p, state in states.items():
            if (piece := self._pieces.get(p)) is not None:
                own[piece.weights] = {name: x if name == "step" else piece.cut(x) for name, x in state.items()}
            elif p not in self._optimizer._stand_ins:
                own[p] = state
        self._optimizer._install(groups, own)


def _whole(p: Tensor, parts: list[Any]) -> Tensor:
    """A moment from its pieces. A step count, which has no dimension, is the same in all of them."""
    return asarray(np.concatenate(parts).reshape(p.shape) if parts[0].ndim else parts[0])
