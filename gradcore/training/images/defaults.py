"""The recipes for images. They look only at their number, and at whether they are augmented."""

from __future__ import annotations

from dataclasses import replace
from math import ceil

from gradcore.training.settings import TrainingRecipe

VALIDATION = 0.1
#: The optimizer steps that a default run aims for. Augmented images take longer to fit.
_STEPS, _AUGMENTED_STEPS, _FINE_TUNING_STEPS = 3_000, 10_000, 50
#: For a pretrained network, photos are fitted to about the first side, and small images enlarged to near the second.
PRETRAINED_SIDE, ENLARGED_SIDE = 160, 128
#: The most images that its new last layer is solved for, before training starts.
LAST_LAYER_IMAGES = 5_000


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


def fine_tuning_recipe(images: int) -> TrainingRecipe:
    batch_size = 16
    epochs = ceil(_FINE_TUNING_STEPS / ceil(images / batch_size))
    return replace(default_recipe(images, False), lr=2e-4, batch_size=batch_size, epochs=min(max(epochs, 3), 20))
