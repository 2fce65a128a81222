"""Data sets and loaders, under PyTorch's names."""

from gradcore.data.datasets import Dataset, TensorDataset
from gradcore.data.loader import DataLoader, default_collate

__all__ = ["DataLoader", "Dataset", "TensorDataset", "default_collate"]
