"""Optimizer state that is divided among the ranks (stage 1 of Rajbhandari et al., 2020)."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcore.core.autograd import store_gradients
from gradcore.core.errors import ArgumentError
from gradcore.core.layout import Shape
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.storage import permanent_storage
from gradcore.core.tensor import Tensor, over
from gradcore.distributed.buckets import Bucket, Collective, Flat
from gradcore.distributed.world import Collectives, World
from gradcore.nn.utils.clip_grad import clip_to_norm
from gradcore.ops.create import asarray
from gradcore.optim.optimizer import Optimizer
from gradcore.optim.state import State, pack, unpack
from gradcore.optim.stepping import RuleOptimizer


class _Piece(NamedTuple):
    """The elements of a parameter that this rank updates. The optimizer sees `weights` in the parameter's place."""

    span: slice
    weights: Tensor

    def cut(self, whole: Tensor) -> Tensor:
        return whole.reshape(-1)[self.span]


class _Slice:
    """This rank's part of a bucket, cut without regard to where parameters end."""

    def __init__(self, bucket: Bucket, world: World) -> None:
        length = bucket.flat.length // world.size
        spans, start = {}, world.rank * length
        for p in bucket.parameters:
            if span := range(p.numel())[max(start, 0) : max(start + length, 0)]:
                spans[p] = slice(span.start, span.stop)
            start -= p.numel()
        self.bucket, self.like = bucket, bucket.parameters[0]
        self.flat = Flat(tuple([(span.stop - span.start,) for span in spans.values()]), length)
        self.pieces = {
            p: _Piece(span, self._weights(shape))
            for (p, span), shape in zip(spans.items(), self.flat.shapes, strict=True)
        }

    def _weights(self, shape: Shape) -> Tensor:
        storage = permanent_storage(self.like._backend, shape, self.like.dtype, self.like._storage.arena)
        return over(storage, self.like._backend).requires_grad_()


@op()
def _global_norm(xp: Namespace, *grads: Array, all_reduce: Collective) -> Array:
    squares = sum((xp.astype(xp.sum(g * g), xp.float64) for g in grads), xp.zeros((1,), dtype=xp.float64))
    return xp.sqrt(xp.reshape(xp.external(all_reduce, squares, (1,)), ()))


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

    def step(
        self, shares: Mapping[Tensor, Tensor], reached: Container[Tensor], max_norm: float | Tensor | None
    ) -> None:
        """`shares` are this rank's weighted gradients, and `reached` the parameters that have one on some rank."""
        grads = []
        for part in self._slices:
            own = [shares[p] for p in part.bucket.parameters]
            sums = part.bucket.flat.send(self._link.reduce_scatter, own, part.flat, part.like)
            for (p, piece), grad in zip(part.pieces.items(), sums, strict=True):
                piece.weights._write(piece.cut(p))
                piece.weights.grad = None
                grads += [(piece.weights, grad)] if p in reached else []
        store_gradients(grads)
        if max_norm is not None:
            stored = [weights._grad for weights, _ in grads if weights._grad is not None]
            norm = _global_norm(self._slices[0].like.new_zeros(0), *stored, all_reduce=self._link.all_reduce)
            clip_to_norm(stored, norm, max_norm)
        self._optimizer._update()
        for part in self._slices:
            own = [piece.weights for piece in part.pieces.values()]
            updated = part.flat.send(self._link.all_gather, own, part.bucket.flat, part.like)
            for p, weights in zip(part.bucket.parameters, updated, strict=True):
                if p in reached:
                    p._write(weights)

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
        return pack(optimizer.param_groups, states)

    def load_state(self, state_dict: Mapping[str, Any]) -> None:
        groups, states = unpack(self._optimizer, state_dict)
        own: dict[Tensor, State] = {}
        for p, state in states.items():
            if (piece := self._pieces.get(p)) is not None:
                own[piece.weights] = {name: self._share_of(piece, name, x) for name, x in state.items()}
            elif p not in self._optimizer._stand_ins:
                own[p] = state
        self._optimizer._install(groups, own)

    def _share_of(self, piece: _Piece, name: str, whole: Tensor) -> Tensor:
        """A moment is cut. What is one number for a parameter, such as its step count, goes to every piece."""
        shape, _ = self._optimizer._state_form(piece.weights, name)
        return piece.cut(whole) if shape else whole


def _whole(p: Tensor, parts: list[Any]) -> Tensor:
    """A moment from its pieces. What has no dimension, such as a step count, is the same in all of them."""
    return asarray(np.concatenate(parts).reshape(p.shape) if parts[0].ndim else parts[0])
