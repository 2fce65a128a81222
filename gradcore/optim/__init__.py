"""Optimizers and learning-rate schedules: PyTorch's, and those of Loshchilov & Hutter (2019).

`params` is tensors, `named_parameters()`, or groups: dicts with "params" and any hyperparameters of their own. A value
out of range raises when it is given, or at the next step if it was written into a group. A parameter whose `grad` is
None is left alone; any other is stepped, even if it is frozen or its gradient is zero.

"L2" means that `weight_decay * w` joins the gradient. All but Muon and LBFGS ignore `foreach`, `fused` and
`capturable`.

A run resumes from its `state_dict`s, and with the same bits if its step is under `gradcore.compile`. To copy a model
and its optimizer, give both to one call of `copy.deepcopy` or `pickle`, so that the copies share their parameters.

## To and from PyTorch

`load_state_dict` takes a PyTorch optimizer's state dict as it is. Between processes, save the tensors of
`state_dict()["state"]` in a flat safetensors file, under keys such as "0.exp_avg". On the other side, build the
optimizer with the same groups, nest the tensors again, and load `optimizer.state_dict() | {"state": state}`.

PyTorch ignores `fully_decoupled`. To keep the same decay there, divide `weight_decay` by `reference_lr`.

## Differences from PyTorch

- A parameter that is listed twice raises.
- `state[p]["step"]` is float64, and SGD with momentum has one. Adagrad too makes its state at the first update.
- Muon iterates in the parameter's dtype, so it agrees with PyTorch's only as far as bfloat16 does.
- Centered RMSprop holds its variance at 0 or more, so rounding cannot make it NaN.
- Loading a schedule's state restores the groups' rates.
- `CosineAnnealingWarmRestarts.step(epoch)` counts whole periods, so it cannot miss a restart.
- Classes are imported from `gradcore.optim` itself: there is no `optim.adamw`.
- Not offered: `differentiable=True`, hooks, `swa_utils`, and other optimizers and schedules. Subclass `Optimizer`, or
  use `LambdaLR`. In place of `ChainedScheduler`, step each schedule.
"""

from gradcore.optim import lr_scheduler
from gradcore.optim.adam import Adam, AdamW
from gradcore.optim.adaptive import Adagrad, RMSprop
from gradcore.optim.decay import decay_groups, normalized_weight_decay
from gradcore.optim.lbfgs import LBFGS
from gradcore.optim.muon import Muon
from gradcore.optim.optimizer import Optimizer
from gradcore.optim.sgd import SGD, SGDW

__all__ = [
    "LBFGS",
    "SGD",
    "SGDW",
    "Adagrad",
    "Adam",
    "AdamW",
    "Muon",
    "Optimizer",
    "RMSprop",
    "decay_groups",
    "lr_scheduler",
    "normalized_weight_decay",
]
