"""The one recipe for all images. It looks only at their number, and at whether they are augmented."""

from __future__ import annotations

from math import ceil

from gradcore.training.settings import TrainingRecipe

VALIDATION = 0.1
#: The optimizer steps that a default run aims for. Augmented images take longer to fit.
_STEPS, _AUGMENTED_STEPS = 3_000, 10_000


def default_recipe(images: int, augment: bool) -> TrainingRecipe:
    batch_size = 128 if images >= 10_000 else 32
    epochs = ceil((_AUGMENTED_STEPS if augment else _STEPS) / ceil(images / batch_size))
    # No `hidden` leaves the widths to the model. A cosine's last epoch is its most accurate, though seldom the one
    # of least validation loss.
    return TrainingRecipe(
        model="cnn",
        hidden=(),
        loss="cross-entropy",
        lr=2e-3,
        batch_size=batch_size,
        epochs=min(max(epochs, 5), 100),
        restore_best=False,
    )
