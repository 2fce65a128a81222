"""The networks that the command line trains, to use from Python as well."""

from gradcore.models.feedforward import cnn, mlp
from gradcore.models.shake import shake_shake

__all__ = ["cnn", "mlp", "shake_shake"]
