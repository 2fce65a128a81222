"""A model written in NumPy, fitted by AdamW: a damped oscillation, from noisy measurements.

    python examples/numpy_model.py

The model and the loss know nothing of gradcore, and the parameters stay NumPy arrays.
"""

import numpy as np

import gradcore
from gradcore import func, optim

TRUTH = {"amplitudes": np.array([1.5, -0.5]), "decay": np.array(0.3), "frequency": np.array(2.0)}


def oscillation(times, amplitudes, decay, frequency):
    waves = np.stack([np.cos(frequency * times), np.sin(frequency * times)], axis=1)
    return np.exp(-decay * times) * (waves @ amplitudes)


def squared_error(parameters, times, measured):
    return np.mean(np.square(oscillation(times, *parameters) - measured))


def fit(steps=400):
    """Returns the fitted parameters by name."""
    times = np.linspace(0, 8, 500)
    measured = oscillation(times, **TRUTH) + np.random.default_rng(0).normal(0, 0.05, times.shape)
    parameters = [np.ones(2), np.array(1.0), np.array(1.5)]
    optimizer = optim.AdamW(parameters, lr=0.05, weight_decay=0)
    gradient = func.grad(squared_error)
    for _ in range(steps):
        optimizer.step(grads=gradient([gradcore.asarray(p) for p in parameters], times, measured))
    print(f"squared error {squared_error(parameters, times, measured):.4f}")
    return dict(zip(TRUTH, parameters, strict=True))


if __name__ == "__main__":
    for name, value in fit().items():
        print(f"{name:10}  {value.round(3)}, truly {TRUTH[name]}")
