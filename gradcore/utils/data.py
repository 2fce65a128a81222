"""Data sets, samplers and loaders under PyTorch's names, and a few ways to prepare arrays.

The names that PyTorch has keep their meaning. Batches are made in the calling process.
"""

from gradcore.data.datasets import ConcatDataset, Dataset, IterableDataset, Subset, TensorDataset
from gradcore.data.loader import DataLoader, default_collate
from gradcore.data.samplers import RandomSampler, Sampler, SequentialSampler, SubsetRandomSampler, WeightedRandomSampler
from gradcore.data.scaling import MinMaxScaler, StandardScaler, one_hot
from gradcore.data.splits import random_split, train_test_split

__all__ = [
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "MinMaxScaler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StandardScaler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "one_hot",
    "random_split",
    "train_test_split",
]
