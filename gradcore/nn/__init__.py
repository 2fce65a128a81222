"""Layers, losses and the Module that they share. `F` is `gradcore.nn.functional`.

A name that PyTorch has keeps its arguments, defaults, `state_dict` keys and numbers. A layer with parameters has
`reset_parameters()`, which starts them again. Convolution, pooling and padding are in docs/reference/spatial.md.

## Differences from PyTorch

- Losses have `reduction`, and no `size_average` or `reduce`. Arguments that follow those two in PyTorch are keywords.
- Softmax needs its `dim` beyond two dimensions, and `Dropout2d` takes four dimensions. Neither guesses.
- `Embedding`'s `max_norm`, `scale_grad_by_freq` and `sparse` raise.
- In a BatchNorm's state, `num_batches_tracked` is required like any other key.
- Not offered: backward and state-dict hooks, `load_state_dict(assign=True)`, `half()`, None in a `ModuleList`,
  recurrent layers, `MultiheadAttention` and the `Transformer` modules. The GPT in docs/examples.md builds its own
  block.
"""

from gradcore.nn import functional, init, spatial, utils
from gradcore.nn.activations import (
    ELU,
    GELU,
    GLU,
    SELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from gradcore.nn.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from gradcore.nn.embedding import Embedding
from gradcore.nn.layers import (
    CosineSimilarity,
    Dropout,
    Dropout2d,
    Flatten,
    Identity,
    Linear,
    PairwiseDistance,
    Unflatten,
)
from gradcore.nn.losses import (
    BCELoss,
    BCEWithLogitsLoss,
    CosineEmbeddingLoss,
    CrossEntropyLoss,
    HingeLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    L1Penalty,
    L2Penalty,
    MSELoss,
    NLLLoss,
    SmoothL1Loss,
    TripletMarginLoss,
)
from gradcore.nn.module import Module
from gradcore.nn.normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm, RMSNorm
from gradcore.nn.parameter import Parameter
from gradcore.nn.spatial import *  # noqa: F403

__all__ = [
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "CosineEmbeddingLoss",
    "CosineSimilarity",
    "CrossEntropyLoss",
    "Dropout",
    "Dropout2d",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "HingeLoss",
    "HuberLoss",
    "Identity",
    "KLDivLoss",
    "L1Loss",
    "L1Penalty",
    "L2Penalty",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSigmoid",
    "LogSoftmax",
    "MSELoss",
    "Mish",
    "Module",
    "ModuleDict",
    "ModuleList",
    "NLLLoss",
    "PReLU",
    "PairwiseDistance",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "RMSNorm",
    "ReLU",
    "ReLU6",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Tanh",
    "TripletMarginLoss",
    "Unflatten",
    "functional",
    "init",
    "utils",
]
__all__ += spatial.__all__
