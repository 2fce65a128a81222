"""A recipe: the model and the way to train it, as plain values."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Each field is an option of `gradcore train`. A kind of data supplies the defaults that suit it."""

    model: str = "mlp"
    hidden: tuple[int, ...] = (128, 64)
    dropout: float = 0.0
    #: "mse", "huber", "l1" or "cross-entropy".
    loss: str = "mse"
    label_smoothing: float = 0.0
    #: Weigh each class by the inverse of its frequency.
    balance_classes: bool = False

    #: "adamw", "adam", "sgdw", "sgd", "rmsprop" or "adagrad".
    optimizer: str = "adamw"
    lr: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.01
    #: The decay does not scale with the learning rate, as in Loshchilov & Hutter (2019).
    fully_decoupled: bool = False
    #: `weight_decay` is the paper's λ_norm, to be divided by the root of the steps in a period.
    normalized_decay: bool = False
    clip_norm: float | None = None

    #: "constant", "step", "cosine", "restarts" or "one-cycle".
    schedule: str = "cosine"
    #: The epochs before the first restart, and the factor by which each period outlasts the one before.
    restart_period: int = 10
    restart_mult: int = 2

    epochs: int = 100
    batch_size: int = 128
    #: The pieces that a batch is run in, to save memory.
    accumulate: int = 1
    #: The validation score that decides which epoch is best: "loss", or the name of a metric.
    monitor: str = "loss"
    #: Stop after this many epochs without a better validation score. None trains to the end.
    patience: int | None = None
    #: End with the weights of the best epoch, not the last.
    restore_best: bool = True
