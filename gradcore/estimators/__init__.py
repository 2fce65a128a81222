"""Perceptrons with scikit-learn's interface. They need `pip install 'gradcore[sklearn]'`.

docs/estimators.md shows their use. Both take the parameters, and get the attributes, that end this page.

## The network's parameters

- `hidden_layer_sizes`: the widths of the hidden layers. None takes those of the default recipe in docs/tables.md.
- `activation`: "relu", "gelu", "silu", "tanh", "logistic" or "identity". "auto" is SiLU in a bag, and else ReLU.
- `embed_numbers`: pass each number through trained curves first. "auto" does so unless `hidden_layer_sizes` is given.
- `batch_norm`: put `BatchNorm1d` after each hidden `Linear`.
- `dropout`: the share of hidden units to drop. "auto" is the recipe's, or 0 if `hidden_layer_sizes` is given.

## The optimizer's parameters

- `solver`: "adam" is AdamW, with `beta_1`, `beta_2` and `epsilon`. "sgd" is SGDW, with `momentum` and
  `nesterovs_momentum`.
- `learning_rate_init`: the rate at the start.
- `learning_rate`: "cosine" falls to zero over `max_iter` epochs. "adaptive" divides the rate by 5 after more than 10
  epochs without a gain of `tol`. "constant" keeps it.
- `weight_decay`: decoupled decay, which is multiplied by the rate as in PyTorch. "auto" takes the recipe's, for
  `beta_2` too. Those of a single network are 0.1 and 0.999.
- `alpha`: scikit-learn's L2 penalty on the linear layers' weights.

## Training's parameters

- `max_iter`: the epochs. None takes the recipe's.
- `batch_size`: the rows in a step. "auto" takes the recipe's.
- `shuffle`: visit the rows in a new order each epoch.
- `early_stopping`: True sets rows aside, stops when their loss no longer falls, and restores the best epoch. False
  keeps the last epoch. "auto" guards against overfitting, as docs/estimators.md describes.
- `validation_fraction`: the share of rows to set aside, from each class alike.
- `n_iter_no_change`: stop after this many epochs without a gain in the validation loss, or else the training loss.
  None is 10 with `early_stopping=True`, the recipe's for a bag with no `max_iter`, and otherwise never.
- `tol`: the least gain that counts.
- `warm_start`: `fit` goes on from the last fit's weights, moments and scales. The schedule starts again, and the
  layers stay as they are.
- `random_state`: an integer or a `RandomState`. It decides the split, the first weights, the order of rows and
  dropout. None draws a seed from the operating system. No global generator is read or changed.
- `device`: "cpu", "cuda", "cuda:N" or "auto". None is the device that `X` is on.
- `verbose`: show a progress bar in a terminal.

## Attributes after fitting

- `network_`: the bag, or a single network's `nn.Sequential`. It takes encoded rows, and gives logits or standardized targets.
- `classes_`: the classifier's classes, sorted.
- `n_features_in_`, `feature_names_in_`, `n_outputs_`: as in scikit-learn, but two classes have two outputs.
- `n_iter_`: the epochs of the latest fit.
- `loss_curve_`, `loss_`, `best_loss_`: the training loss of each epoch, with warm starts and partial fits; its last
  value; its least.
- `validation_scores_`, `best_validation_score_`: R² or accuracy on the validation rows in each epoch, and in the epoch
  that was kept. None without such rows.
- `notes_`: for a DataFrame that is not all numbers, lines that say what each column was taken for.
"""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "gradcore.estimators needs scikit-learn: pip install 'gradcore[sklearn]'.", name="sklearn"
    )

from gradcore.estimators.classifier import MLPClassifier
from gradcore.estimators.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
