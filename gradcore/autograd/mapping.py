"""`vmap`: a function of one sample, run once for a whole batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gradcore.core.batched import Level, VaryingKey, in_order
from gradcore.core.checks import checked_axis, require_choice
from gradcore.core.context import changed, context
from gradcore.core.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from gradcore.core.mapped import enter, leave
from gradcore.core.random import current_generator
from gradcore.core.tensor import Tensor
from gradcore.core.trees import leaves, rebuilt
from gradcore.ops.inplace import is_tracked
from gradcore.ops.movement import cat, split


def _for_each_leaf(name: str, dims: Any, tree: Any) -> Iterator[int | None]:
    """`dims` has the structure of `tree`, or stops early where all the leaves below agree."""
    if dims is None or isinstance(dims, int):
        yield from [dims] * len(leaves(tree))
        return
    if isinstance(dims, Mapping) and isinstance(tree, Mapping) and dims.keys() == tree.keys():
        pairs = [(dims[key], tree[key]) for key in tree]
    elif isinstance(dims, tuple | list) and isinstance(tree, tuple | list) and len(dims) == len(tree):
        pairs = list(zip(dims, tree, strict=True))
    else:
        found = f"{len(tree)} values" if isinstance(tree, tuple | list) else f"a {type(tree).__name__}"
        raise ArgumentError(f"vmap got {name}={dims!r} for {found}. Give an integer or None for all, or for each.")
    for each, branch in pairs:
        yield from _for_each_leaf(name, each, branch)


def _mapped_axis(x: Any, dim: int | None) -> int | None:
    if dim is None:
        return None
    if not isinstance(x, Tensor):
        raise ArgumentError(f"vmap cannot map over a {type(x).__name__}. Pass a tensor, or None for it in in_dims.")
    if not -x.ndim <= dim < x.ndim:
        raise ShapeError(f"vmap cannot map over dimension {dim} of shape {x.shape}. Fix in_dims, or put None there.")
    return dim % x.ndim


def _draws(level: Level) -> Callable[[tuple[Any, Any]], tuple[Any, Any]]:
    outer, randomness = context.draws, level.randomness

    def key_for_samples(key: tuple[Any, Any]) -> tuple[Any, Any]:
        if randomness == "error":
            raise AutogradError(
                'A function under vmap drew random numbers. Pass randomness="different" or "same" to vmap, '
                "or call eval() to turn dropout off."
            )
        first, second = key if outer is None else outer(key)
        if randomness == "same":
            return first, second
        word, levels = (second.word, second._storage.levels) if isinstance(second, VaryingKey) else (second, ())
        return first, VaryingKey(word, in_order([*levels, level]))

    return key_for_samples


def _run(function: Callable[[list[Any]], Any], inputs: Sequence[Any], axes: Sequence[int | None], level: Level) -> Any:
    # A sample is no view of its tensor to autograd, so one with a history is copied in, and if it changes, back.
    copied = [at for at, axis in enumerate(axes) if axis is not None and is_tracked(inputs[at])]
    samples = [
        x if axis is None else enter(x.clone() if at in copied else x, axis, level)
        for at, (x, axis) in enumerate(zip(inputs, axes, strict=True))
    ]
    try:
        returned = function(samples)
    finally:
        level.open = False
    for at in copied:
        if samples[at]._storage.version:
            inputs[at].copy_(leave(samples[at], axes[at] or 0, level))
    return returned


def _gathered(x: Any, dim: int | None, level: Level) -> Any:
    if dim is None:
        if isinstance(x, Tensor) and level in x._storage.levels:
            raise ArgumentError("vmap got None in out_dims for a result that differs by sample. Give a dimension.")
        return x
    if not isinstance(x, Tensor):
        raise DTypeError(f"A function under vmap must return tensors, not {type(x).__name__}, unless out_dims is None.")
    result = leave(x, checked_axis("vmap's out_dims", dim, x.ndim + 1), level)
    return result if result._form.aliases else result.clone()


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Make a function of one sample take a batch. Its Python runs once, and each op works on all the samples.

    `in_dims` and `out_dims` say where the batch lies: an integer or None for all tensors, or for each in the
    structure of the arguments or results. Keyword arguments are not mapped. Random draws raise, unless `randomness`
    makes them "different" or the "same" for each sample. `chunk_size` takes so many samples at a time.
    """
    require_choice("vmap", "randomness", randomness, "error", "different", "same")
    if chunk_size is not None and chunk_size < 1:
        raise ArgumentError(f"vmap needs a chunk_size of None or at least 1, not {chunk_size}.")

    def at_once(args: Any, kwargs: Any, inputs: Sequence[Any], axes: list[int | None], size: int) -> Any:
        level = Level(size, randomness)
        with changed(context, draws=_draws(level)):
            returned = _run(lambda samples: func(*rebuilt(args, samples), **kwargs), inputs, axes, level)
        pairs = zip(leaves(returned), result_dims(returned), strict=True)
        return rebuilt(returned, [_gathered(x, dim, level) for x, dim in pairs])

    def result_dims(returned: Any) -> Iterator[int | None]:
        is_alone = isinstance(returned, Tensor) and isinstance(out_dims, tuple)
        return _for_each_leaf("out_dims", out_dims, (returned,) if is_alone else returned)

    @wraps(func)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        inputs = leaves(args)
        axes = list(map(_mapped_axis, inputs, list(_for_each_leaf("in_dims", in_dims, args))))
        sizes = [x.shape[axis] for x, axis in zip(inputs, axes, strict=True) if axis is not None]
        if not sizes:
            raise ArgumentError("vmap has nothing to map over. Pass a tensor by position, with an integer in in_dims.")
        if len(set(sizes)) > 1:
            raise ShapeError(f"vmap got batches of the sizes {sizes}. Make them equal, or put None in in_dims.")
        if chunk_size is None or chunk_size >= sizes[0]:
            return at_once(args, kwargs, inputs, axes, sizes[0])
        starts, chunks = range(0, sizes[0], chunk_size), []
        columns = [
            [x] * len(starts) if axis is None else split(x, chunk_size, axis)
            for x, axis in zip(inputs, axes, strict=True)
        ]
        state = current_generator().get_state()
        for start, part in zip(starts, zip(*columns, strict=True), strict=True):
            if randomness == "same":
                current_generator().set_state(state)
            chunks.append(at_once(args, kwargs, part, axes, min(chunk_size, sizes[0] - start)))
        pairs = zip(zip(*map(leaves, chunks), strict=True), result_dims(chunks[0]), strict=True)
        return rebuilt(chunks[0], [parts[0] if dim is None else cat(parts, dim) for parts, dim in pairs])

    return mapped


def wraps(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Lend a function's name, but not a module's members."""
    return functools.wraps(function, updated=())
