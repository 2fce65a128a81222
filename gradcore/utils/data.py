"""Data sets, samplers and loaders under PyTorch's names, and a few ways to prepare arrays.

The names that PyTorch has keep their meaning. Batches are made in the calling process.

```python
import numpy as np
from gradcore.utils.data import DataLoader, StandardScaler, TensorDataset, train_test_split

x, y = np.random.default_rng(0).normal(5, 2, (100, 3)), np.arange(100) % 2
x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.2, stratify=y)
scale = StandardScaler(x_train)
loader = DataLoader(TensorDataset(scale(x_train), y_train), batch_size=32, shuffle=True)
assert [len(labels) for _, labels in loader] == [32, 32, 16]
```
"""

from gradcore.data.collate import default_collate, default_convert
from gradcore.data.datasets import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
)
from gradcore.data.loader import DataLoader
from gradcore.data.samplers import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from gradcore.data.scaling import MinMaxScaler, StandardScaler, one_hot
from gradcore.data.splits import random_split, train_test_split
from gradcore.data.workers import get_worker_info

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "IterableDataset",
    "MinMaxScaler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StackDataset",
    "StandardScaler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "one_hot",
    "random_split",
    "train_test_split",
]
