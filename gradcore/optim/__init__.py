"""Optimizers and learning-rate schedules: PyTorch's, and those of Loshchilov & Hutter (2019).

`params` is tensors, `named_parameters()`, or groups: dicts with "params" and any hyperparameters of their own. A value
out of range raises when it is given, or at the next step if it was written into a group. A parameter whose `grad` is
None is left alone; any other is stepped, even if it is frozen or its gradient is zero.

"L2" means that `weight_decay * w` joins the gradient. `foreach`, `fused` and `capturable` are speed hints, and
are ignored.

To resume a run, build the optimizer and its schedule, and then load their `state_dict`s, in either order. It goes on
with the same bits if its step is under `gradcore.compile`. To copy a model and its optimizer, give both to one call of
`copy.deepcopy` or `pickle`, so that the copies share their parameters.

## To and from PyTorch

`load_state_dict` takes a PyTorch optimizer's state dict as it is, and `gradcore.load` reads one from `torch.save`.
For the other way, save the tensors of `state_dict()["state"]` in a flat safetensors file, under keys such as
"0.exp_avg". In PyTorch, build the optimizer with the same groups, nest the tensors again, and load
`optimizer.state_dict() | {"state": state}`.

PyTorch ignores `fully_decoupled`. To keep the same decay there, divide `weight_decay` by `reference_lr`.

## Differences from PyTorch

- LBFGS refuses a parameter that is listed twice. The others warn and update it twice, as in PyTorch.
- An `initial_accumulator_value` in one of Adagrad's groups raises, where PyTorch passes over it.
- `MultiStepLR` warns of a fractional milestone, which `step()` meets in neither library.
- SGD with momentum has a `state[p]["step"]` too, and Adagrad makes its state at the first update.
- There is less rounding in four places. `step` and other 0-d state are float64. Muon iterates in the parameter's
  dtype, not bfloat16. Centered RMSprop's variance cannot round below 0. `CosineAnnealingWarmRestarts.step(epoch)` takes
  no logarithm, which can round to the wrong side of a restart.
- Classes are imported from `gradcore.optim` itself: there is no `optim.adamw`.
- Not offered: `differentiable=True`, and hooks.
"""

from gradcore.optim import lr_scheduler, swa_utils
from gradcore.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam, SparseAdam
from gradcore.optim.adaptive import Adadelta, Adafactor, Adagrad, RMSprop, Rprop
from gradcore.optim.decay import decay_groups, normalized_weight_decay
from gradcore.optim.lbfgs import LBFGS
from gradcore.optim.muon import Muon
from gradcore.optim.optimizer import Optimizer
from gradcore.optim.sgd import ASGD, SGD, SGDW

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "SGDW",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "decay_groups",
    "lr_scheduler",
    "normalized_weight_decay",
    "swa_utils",
]
