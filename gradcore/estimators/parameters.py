"""The estimators' parameters, and the network, optimizer and schedule that they stand for."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gradcore import nn, optim
from gradcore.core.backend import HostArray
from gradcore.core.checks import require_choice, require_count, require_positive, require_range
from gradcore.core.devices import DeviceLike
from gradcore.core.grad_mode import is_grad_enabled
from gradcore.core.tensor import Tensor
from gradcore.models.bag import Roles
from gradcore.models.tabular import Bends
from gradcore.training.objective import Loss
from gradcore.training.settings import Schedule, TrainingRecipe
from gradcore.training.tables import defaults
from gradcore.training.tables.networks import ACTIVATIONS, Blueprint


@dataclass(eq=False, repr=False)
class Parameters:
    """The package's docstring explains each."""

    hidden_layer_sizes: int | Sequence[int] | None = None
    activation: str = "auto"
    _: KW_ONLY
    embed_numbers: bool | str = "auto"
    batch_norm: bool = False
    dropout: float | str = "auto"
    loss: str = ""

    solver: str = "adam"
    learning_rate_init: float = defaults.LR
    learning_rate: str = "cosine"
    weight_decay: float | str = "auto"
    alpha: float = 0.0
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    beta_1: float = 0.9
    beta_2: float | str = "auto"
    epsilon: float = 1e-8

    max_iter: int | None = None
    batch_size: int | str = "auto"
    shuffle: bool = True
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    n_iter_no_change: int | None = None
    tol: float = 1e-4

    warm_start: bool = False
    random_state: int | np.random.RandomState | None = None
    device: DeviceLike = None
    verbose: bool | int = False

    def _check_parameters(self, losses: Collection[str]) -> None:
        owner = type(self).__name__
        for name, choices in {
            "activation": ("auto", *ACTIVATIONS),
            "loss": losses,
            "solver": ("adam", "sgd"),
            "learning_rate": ("cosine", "constant", "adaptive"),
            "early_stopping": ("auto", True, False),
            "embed_numbers": ("auto", True, False),
        }.items():
            require_choice(owner, name, getattr(self, name), *choices)
        for name, default in {"max_iter": None, "batch_size": "auto", "n_iter_no_change": None}.items():
            if getattr(self, name) != default:
                require_count(owner, name, getattr(self, name))
        for width in self._widths() or ():
            require_count(owner, "a hidden layer's size", width)
        require_positive(owner, "learning_rate_init", self.learning_rate_init)
        require_range(owner, "validation_fraction", self.validation_fraction, below=1)
        require_range(owner, "dropout", self._dropout(), below=1)
        require_range(owner, "alpha", self.alpha)
        require_range(owner, "tol", self.tol)

    def _widths(self) -> list[int] | None:
        return None if self.hidden_layer_sizes is None else list(np.ravel(self.hidden_layer_sizes).tolist())

    def _dropout(self) -> Any:
        return defaults.DROPOUT * (self.hidden_layer_sizes is None) if self.dropout == "auto" else self.dropout

    @property
    def _wants_bag(self) -> bool:
        """Whether no parameter asks for one particular network, or one particular split."""
        own_network = (
            self.hidden_layer_sizes is not None or self.embed_numbers is False or self.batch_norm or self.alpha
        )
        return not own_network and self.early_stopping == "auto" and not self.warm_start

    def _blueprint(
        self,
        inputs: HostArray,
        rows: HostArray,
        cardinalities: Sequence[int],
        outputs: int,
        classes: int,
        roles: Roles | None,
    ) -> Blueprint:
        """For some rows of encoded inputs."""
        quantities, widths = inputs.shape[1] - len(cardinalities), self._widths()
        bagged, usual = roles is not None, defaults.default_recipe(len(rows), roles, classes=bool(classes))
        embeds = widths is None if self.embed_numbers == "auto" else self.embed_numbers
        return Blueprint(
            quantities,
            cardinalities,
            defaults.default_bends(inputs[:, :quantities], rows, bagged=bagged) if embeds else Bends(),
            outputs,
            classes,
            hidden=usual.hidden if widths is None else widths,
            activation=(defaults.ACTIVATION if bagged else "relu") if self.activation == "auto" else self.activation,
            dropout=self._dropout(),
            boost=defaults.boost_for(self.solver, self.learning_rate_init, bagged=bagged) if embeds else 0,
            batch_norm=self.batch_norm,
        )

    def _optimizer_for(
        self, network: nn.Module, earlier: optim.Optimizer | None, usual: TrainingRecipe
    ) -> optim.Optimizer:
        """An optimizer with the present parameters, and the moments of an earlier one of its kind."""
        decay = usual.weight_decay if self.weight_decay == "auto" else self.weight_decay
        betas: Any = self.beta_1, usual.beta2 if self.beta_2 == "auto" else self.beta_2
        shared: dict[str, Any] = {"lr": self.learning_rate_init, "weight_decay": decay}
        optimizer: optim.Optimizer
        if self.solver == "adam":
            optimizer = optim.AdamW(network.parameters(), betas=betas, eps=self.epsilon, **shared)
        else:
            nesterov = bool(self.nesterovs_momentum and self.momentum)
            optimizer = optim.SGDW(network.parameters(), momentum=self.momentum, nesterov=nesterov, **shared)
        if earlier is not None and type(earlier) is type(optimizer):
            optimizer.load_state_dict({**optimizer.state_dict(), "state": earlier.state_dict()["state"]})
        return optimizer

    def _schedule(self) -> str | Schedule:
        if self.learning_rate != "adaptive":
            return self.learning_rate
        plateau = functools.partial(optim.lr_scheduler.ReduceLROnPlateau, factor=0.2, threshold_mode="abs")
        return lambda optimizer, steps: plateau(optimizer, threshold=self.tol)

    def _penalized(self, loss: Loss, scale: float, network: nn.Module, batch_size: int) -> Loss:
        """Times `scale`, and with scikit-learn's L2 penalty, which validation leaves out."""
        weights = [layer.weight for layer in network.modules() if isinstance(layer, nn.Linear)]
        strength = self.alpha / (2 * batch_size)

        def penalized(outputs: Tensor, targets: Tensor) -> Tensor:
            losses = scale * loss(outputs, targets)
            for weight in weights if self.alpha and is_grad_enabled() else ():
                losses = losses + strength * weight.square().sum()
            return losses

        return penalized if self.alpha or scale != 1 else loss
