"""The loss of a sequence of labels whose timing is not known."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gradcore import ops
from gradcore.core.errors import DTypeError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.losses.common import reduce_loss
from gradcore.nn.functional.spatial.padding import pad
from gradcore.ops.autocasting import autocast_widens
from gradcore.ops.index import checked_index
from gradcore.ops.operands import require_floating, require_tensor

Lengths = Tensor | Sequence[int]

#: Stands for the logarithm of 0, and unlike −inf leaves the gradients finite.
_NEVER = -1e30


def _padded_labels(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Labels that come as rows, or end to end, as rows that are filled up with blanks."""
    position = ops.arange(targets.shape[1] if targets.ndim == 2 else int(lengths.max()), device=targets.device)
    inside = position < lengths[:, None]
    if targets.ndim == 1:
        targets = targets[ops.where(inside, (lengths.cumsum(0) - lengths)[:, None] + position, 0)]
    return ops.where(inside, targets.long(), blank)


@autocast_widens
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log-likelihood of labels, over all their alignments with (time, batch, classes) (Graves, 2006).

    `targets` is (batch, labels), or all labels end to end. The mean first divides each loss by its number of labels.
    As in PyTorch, the gradient is right only for the output of `log_softmax`.
    """
    require_floating("ctc_loss", log_probs)
    require_tensor("ctc_loss", targets)
    if log_probs.dtype.is_half:
        raise DTypeError(f"ctc_loss needs more digits than {log_probs.dtype.name} has. Convert with .float().")
    scores = log_probs[:, None] if log_probs.ndim == 2 else log_probs
    steps, counts = (ops.as_tensor(n, device=scores.device).flatten() for n in (input_lengths, target_lengths))
    if scores.ndim != 3 or targets.ndim not in (1, 2) or not len(steps) == len(counts) == scores.shape[1]:
        raise ShapeError(
            "ctc_loss takes log-probabilities (time, batch, classes), targets of one or two dimensions and a pair of "
            f"lengths for each sample, not {log_probs.shape}, {targets.shape}, {len(steps)} and {len(counts)} lengths."
        )
    steps = checked_index(steps, len(scores) + 1, "The input length")
    counts = checked_index(counts, targets.shape[-1] + 1, "The target length")
    labels = _padded_labels(targets.to(scores.device), counts, blank)
    # A path goes through the labels and the blanks around them. It may skip a blank between two different labels.
    states = pad(ops.stack([labels, ops.full_like(labels, blank)], -1).flatten(1), (1, 0), value=blank)
    may_skip = states != pad(states, (2, 0), value=blank)[:, :-2]
    running = ops.arange(len(scores), device=scores.device)[:, None, None] < steps[:, None]
    emitted = scores.gather(2, states.expand(len(scores), *states.shape)).clamp(min=_NEVER)
    paths = pad(scores.new_zeros(len(states), 1), (0, states.shape[1] - 1), value=_NEVER)
    for now, goes_on in zip(emitted, running, strict=True):
        earlier = pad(paths, (2, 0), value=_NEVER)
        ways = ops.stack([paths, earlier[:, 1:-1], ops.where(may_skip, earlier[:, :-2], _NEVER)])
        paths = ops.where(goes_on, ways.logsumexp(0) + now, paths)
    losses = -pad(paths, (1, 0), value=_NEVER).gather(1, ops.stack([2 * counts, 2 * counts + 1], 1)).logsumexp(1)
    # PyTorch's gradient has the probabilities added, which that of log_softmax then cancels.
    mass = ops.where(running, scores.exp(), 0.0).sum((0, 2))
    losses = ops.where(losses > -_NEVER / 2, 0.0 if zero_infinity else math.inf, losses + (mass - mass.detach()))
    losses = losses / counts.clamp(min=1) if reduction == "mean" else losses
    return reduce_loss("ctc_loss", losses.reshape(log_probs.shape[1:-1]), reduction)
