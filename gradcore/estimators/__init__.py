"""Perceptrons with scikit-learn's interface. They need `pip install 'gradcore[sklearn]'`."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "gradcore.estimators needs scikit-learn: pip install 'gradcore[sklearn]'.", name="sklearn"
    )

from gradcore.estimators.classifier import MLPClassifier
from gradcore.estimators.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
