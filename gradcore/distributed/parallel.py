"""One model, trained by every rank on its own part of each batch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gradcore.core.arena import outside_arenas
from gradcore.core.autograd import store_gradients
from gradcore.core.backend import mixed_devices
from gradcore.core.checks import require_count, require_range
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError, StateError
from gradcore.core.grad_mode import no_grad
from gradcore.core.op import evaluate
from gradcore.core.random import current_generator
from gradcore.core.tape import end_step, tapes
from gradcore.core.tensor import Tensor
from gradcore.distributed import averaging
from gradcore.distributed.batches import shared_batches
from gradcore.distributed.buckets import buckets_of
from gradcore.distributed.job import init
from gradcore.distributed.replicas import Replicas
from gradcore.distributed.sharding import Shards, shardable
from gradcore.distributed.streams import RankStream
from gradcore.distributed.world import STEP, World
from gradcore.nn.module import Module
from gradcore.nn.utils import clip_grad_norm_
from gradcore.ops.create import zeros, zeros_like
from gradcore.optim.optimizer import Optimizer


class DataParallel:
    """Keeps the ranks' copies of a model equal. Build it on every rank, once the model is on its device.

    It starts every rank from rank 0's weights, buffers and random state. Calling it calls `model` with random numbers
    that are this rank's own, so dropout differs between ranks. Save `model.state_dict()`: its keys have no prefix.
    Each step averages the buffers and weights that the model has changed by itself, and gives integers rank 0's values.
    Adding, moving or converting a parameter needs a new `DataParallel`, and with `shard` so does thawing one.

    With `shard`, each rank keeps only its part of the optimizer's state, and `grad` is None after `step`. That needs a
    built-in optimizer other than Adafactor, LBFGS, Muon and SparseAdam. Its own `step`, `state_dict` and
    `load_state_dict` then raise. Schedules work as usual.

    The attributes `model`, `optimizer` and `world` are what it was given.
    """

    def __init__(
        self, model: Module, optimizer: Optimizer | None = None, *, shard: bool = False, world: World | None = None
    ) -> None:
        if not isinstance(model, Module) or not isinstance(optimizer, Optimizer | None):
            given = f"{type(model).__name__} and {type(optimizer).__name__}"
            raise DTypeError(f"DataParallel takes a module and its optimizer, not {given}.")
        sharded = shardable(optimizer) if shard else None
        self.model, self.optimizer, self.world = model, optimizer, world or init()
        self._given = list(dict.fromkeys([*model.parameters(), *(optimizer._parameters() if optimizer else ())]))
        self._trained = [p for p in self._given if p.requires_grad]
        if not self._trained:
            raise ArgumentError("DataParallel got a model with no parameter that requires gradients.")
        self._shards: Shards | None = None
        #: After `average_gradients`, the parameters that the caller is to update alike on every rank.
        self._left_to_caller: list[Tensor] = []
        if self.world.size > 1:
            self._backend = self._trained[0]._backend
            with outside_arenas(), no_grad():
                self._plan_buckets()
                self._require_same_model()
                self._link = self.world._collectives_on(self._backend)
                self._replicas = Replicas(model, self._given, self.world, self._backend)
                self._follow_first_rank()
                if sharded is not None:
                    self._shards = Shards(sharded, self._buckets, self.world, self._link)

    def _parameters(self) -> list[Tensor]:
        """With any that the optimizer has been given since."""
        return list(dict.fromkeys([*self._given, *(self.optimizer._parameters() if self.optimizer else ())]))

    def _plan_buckets(self) -> None:
        for p in self._trained:
            if p._backend is not self._backend:
                raise mixed_devices("DataParallel", self._backend, p._backend)
        self._buckets = buckets_of(self._trained, self.world.size)
        self._kinds = {p: (p.shape, p.dtype, p._backend) for p in self._trained}

    def _require_same_model(self) -> None:
        tensors = [*self._given, *self.model.buffers()]
        layouts = self.world.gather([(t.shape, t.dtype.name, t.requires_grad) for t in tensors])
        for rank, layout in enumerate(layouts):
            if layout != layouts[0]:
                raise StateError(f"Rank {rank}'s model differs from rank 0's in shapes, dtypes or frozen parameters.")

    def _follow_first_rank(self) -> None:
        if self.world.size > 1:
            self._replicas.copy_first()
            current_generator().set_state(self.world.broadcast(current_generator().get_state()))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the model, with random numbers that are this rank's own."""
        if self.world.size == 1:
            return self.model(*args, **kwargs)
        if self._left_to_caller:
            self._replicas.pass_over(self._left_to_caller)
            self._left_to_caller = []
        with RankStream(current_generator(), self.world.rank).use():
            return self.model(*args, **kwargs)

    def batches(self, loader: Iterable[Any], least: int = 1) -> Iterator[Any]:
        """This rank's rows of each of a loader's batches, as `World.share` divides them. Every rank takes them all.

        The order is that of rank 0's loader. From a `DataLoader`, each rank reads and collates only its own samples.
        Any other iterable, and a stream, is read by rank 0 alone, and its batches are sent and cut: arrays along their
        first dimension, and lists that have an item for each row between their items.
        """
        require_count("batches", "least", least)
        if self.world.size == 1:
            return iter(loader)
        return shared_batches(loader, self.world, least, self._backend.device)

    # A step

    def step(self, loss: Tensor | None, weight: float | Tensor, max_norm: float | Tensor | None = None) -> Tensor:
        """After `backward`: average the gradients, clip their norm, and step the optimizer. Gives the batch's loss.

        `weight` is what this rank's mean loss was divided by: its rows, or the sum of their weights. A rank without
        rows passes None and 0. A parameter is stepped if any rank has a gradient for it. To accumulate, call `backward`
        several times first.
        """
        optimizer = self._required_optimizer("step")
        if not isinstance(max_norm, Tensor | None) and max_norm != math.inf:
            require_range("DataParallel.step", "max_norm", max_norm)
        if self._shards is None:
            mean = self._average(loss, weight)
            if max_norm is not None:
                clip_grad_norm_(self._parameters(), max_norm)
            optimizer.step()
        else:
            with no_grad():
                mean, shares, reached = self._weigh(*self._checked(loss, weight))
                self._shards.step(shares, reached, max_norm)
        end_step()
        if self.world.size > 1:
            self._replicas.pass_over()
        return mean

    def average_gradients(self, loss: Tensor | None, weight: float | Tensor) -> Tensor:
        """The first part of `step` alone: give every rank the whole batch's gradients, and return its loss.

        It cannot be used with `shard`.
        """
        if self._shards is not None:
            raise ArgumentError("With shard=True no rank holds the whole gradient. Call step() instead.")
        mean = self._average(loss, weight)
        if self.world.size > 1:
            end_step()
            self._replicas.pass_over()
            self._left_to_caller = [p for p in self._trained if p.grad is not None]
        return mean

    def _average(self, loss: Tensor | None, weight: float | Tensor) -> Tensor:
        loss, weight = self._checked(loss, weight)
        if self.world.size == 1:
            return loss
        with no_grad():
            mean, shares, reached = self._weigh(loss, weight)
            for bucket in self._buckets:
                members = bucket.parameters
                sums = bucket.flat.send(self._link.all_reduce, [shares[p] for p in members], bucket.flat, members[0])
                store_gradients([(p, total) for p, total in zip(members, sums, strict=True) if p in reached])
        return mean

    def _checked(self, loss: Tensor | None, weight: float | Tensor) -> tuple[Tensor, float | Tensor]:
        if not isinstance(weight, Tensor):
            require_range("DataParallel", "weight, the rows behind this rank's loss,", weight)
            weight = float(weight)
        if loss is None and not isinstance(weight, Tensor) and weight == 0:
            loss = zeros((), dtype=self._trained[0].dtype, device=self._trained[0].device)
        if not isinstance(loss, Tensor):
            raise DTypeError(f"DataParallel takes the loss, or None with a weight of 0, not {type(loss).__name__}.")
        for name, shape in (("loss", loss.shape), ("weight", getattr(weight, "shape", ()))):
            if shape:
                raise ShapeError(f"DataParallel takes one number as the {name}, not shape {shape}. Reduce it.")
        return loss.detach(), weight

    def _weigh(self, loss: Tensor, weight: float | Tensor) -> tuple[Tensor, dict[Tensor, Tensor], set[Tensor]]:
        """The average loss, this rank's share of each gradient, and the parameters that some rank has one for."""
        parameters, generator = self._parameters(), current_generator()
        grads = {p: grad for p in parameters if p.requires_grad and (grad := p.grad) is not None}
        own = [n for n, p in enumerate(parameters) if p in grads], generator.get_state()["draws"]
        everyones = self.world._gather(STEP, (*own, self._replicas.report()))
        positions, draws, reports = zip(*everyones, strict=True)
        # A rank without rows has drawn less.
        generator.set_state(generator.get_state() | {"draws": max(draws)})
        reached = [parameters[n] for n in sorted(set().union(*positions))]
        self._take_in(reached)
        options = {"first": self.world.rank == 0, "all_reduce": self._link.all_reduce}
        share, say, mean = evaluate(averaging.tally, weight, loss, **options)
        self._replicas.reconcile(reports, say)
        shares = {p: averaging.share_of(grads[p], share) if p in grads else zeros_like(p) for p in self._trained}
        for p in self._trained:
            p.grad = None
        if tapes.on[self._backend].arena is not None:
            mean._outlive_scope()
        return mean, shares, set(reached)

    def _take_in(self, reached: list[Tensor]) -> None:
        """Make room in the buckets for parameters that have been thawed."""
        thawed = [p for p in reached if p not in self._kinds]
        if thawed and self._shards is None and set(thawed) <= set(self._given):
            self._trained += thawed
            self._plan_buckets()
        for p in reached:
            if self._kinds.get(p) != (p.shape, p.dtype, p._backend):
                raise StateError(
                    f"A parameter of shape {p.shape} was added, moved or converted after this DataParallel was built, "
                    "or thawed although the optimizer is sharded. Build another, or start another fit."
                )

    # Checkpoints

    def optimizer_state(self) -> dict[str, Any]:
        """The optimizer's whole state dict, which loads on any number of ranks. Every rank must call this."""
        optimizer = self._required_optimizer("optimizer_state")
        return optimizer.state_dict() if self._shards is None else self._shards.whole_state()

    def load_optimizer_state(self, state_dict: Mapping[str, Any]) -> None:
        """Load a whole state dict, on every rank. If the state is sharded, each keeps its own part."""
        optimizer = self._required_optimizer("load_optimizer_state")
        (optimizer.load_state_dict if self._shards is None else self._shards.load_state)(state_dict)

    def _required_optimizer(self, method: str) -> Optimizer:
        if self.optimizer is None:
            raise ArgumentError(f"{method}() needs the optimizer. Build DataParallel(model, optimizer).")
        return self.optimizer
