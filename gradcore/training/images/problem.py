"""Classifying images."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from math import prod
from typing import Any, Self

import numpy as np

from gradcore import models, nn
from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, DataError
from gradcore.data.images import Images, holds_images, read_sets, read_unlabelled
from gradcore.data.images.pictures import Fitting, resized, with_channels
from gradcore.data.images.sets import describe
from gradcore.data.splits import split_rows
from gradcore.data.tables.format import Format
from gradcore.models.preparation import PrepareImages
from gradcore.models.residual import IMAGENET_MEAN, IMAGENET_STD
from gradcore.training import metrics, report
from gradcore.training.examples import Rows
from gradcore.training.images import last_layer
from gradcore.training.images.defaults import (
    ENLARGED_SIDE,
    LAST_LAYER_IMAGES,
    PRETRAINED_SIDE,
    VALIDATION,
    default_recipe,
    fine_tuning_recipe,
)
from gradcore.training.problem import Columns, Data, Note, Problem, Queries, fingerprint
from gradcore.training.settings import PRETRAINED, DataOptions, TrainingRecipe
from gradcore.training.trainer import Trainer

_LONGEST_SIDE = 4096


@dataclass(frozen=True)
class ImageProblem(Problem):
    #: The labels, as integers or text, in the order of the model's outputs.
    classes: list[Any]
    #: Channels, height and width.
    shape: list[int]
    mean: list[float]
    std: list[float]
    augment: bool
    #: The values that are black and white in image files of more than 8 bits, if training had any.
    tones: list[float] | None
    #: Whatever is transparent is white, even behind white shapes. Format 1 read images so.
    always_on_white: bool
    #: How many times the model enlarges each side, for a network that learned from larger images.
    zoom: int = 1

    @classmethod
    def accepts(cls, source: str) -> bool:
        return holds_images(source)

    @classmethod
    def read(cls, source: str, options: DataOptions, learned: Self | None = None, model: str | None = None) -> Data:
        _refuse_table_options(options, "target", *(field.name for field in fields(Format)))
        if len(options.target) > 1:
            raise ArgumentError("Images are trained on one label. Give --target once.")
        fitting = learned._fitting if learned else Fitting(_size(options.image_size))
        if is_pretrained := model in PRETRAINED:
            fitting = fitting._replace(side=PRETRAINED_SIDE)
        sets = read_sets(source, fitting, _tracked, next(iter(options.target), None), options)
        if not sets.has_table:
            _refuse_table_options(options)
        train, validation = sets.train, sets.validation
        if len(classes := np.unique(train.labels).tolist()) < 2:
            raise DataError(f"All training images in {source} are of the class {classes[0]!r}. Two classes are needed.")
        if not learned and all(np.array_equal(image, train.pixels[0]) for image in train.pixels):
            raise DataError(
                f"All training images in {source} look the same once they are read, so nothing tells the classes apart."
            )
        if validation is None:
            share = VALIDATION if options.validation is None else options.validation
            parts = split_rows(len(train.labels), share, options.seed, train.labels)
            train, validation = (Images(sets.train.pixels[rows], sets.train.labels[rows]) for rows in parts)
        elif options.validation is not None:
            raise ArgumentError(f"{source} comes with its own validation images. Leave out --validation.")
        # Grey data sets are mostly of digits or letters, whose meaning a mirror changes.
        augment = train.pixels.shape[1] == 3 if options.augment is None else options.augment
        tones = None if sets.tones is None else list(sets.tones)
        shape = list(train.pixels.shape[1:])
        mean, std = _imagenet_statistics(shape[0]) if is_pretrained else _channel_statistics(train.pixels)
        zoom = max(ENLARGED_SIDE // max(shape[1:]), 1) if is_pretrained and options.image_size is None else 1
        problem = learned or cls(classes, shape, mean, std, augment, tones, False, zoom)
        count = len(train.labels)
        return Data(
            problem=problem,
            train=problem._rows(train, f"training images of {source}"),
            validation=problem._rows(validation, f"validation images of {source}"),
            test=None if sets.test is None else problem._rows(sets.test, f"test images of {source}"),
            recipe=fine_tuning_recipe(count) if is_pretrained else default_recipe(count, problem.augment),
            fingerprint=fingerprint(
                *[x for part in sets.parts.values() for x in (part.pixels, json.dumps(part.labels.tolist()).encode())]
            ),
            notes=[*sets.notes, *problem._decisions()],
        )

    def _rows(self, images: Images, what: str) -> Rows:
        positions = {label: position for position, label in enumerate(self.classes)}
        labels = images.labels.tolist()
        if unknown := sorted(set(labels) - positions.keys()):
            raise DataError(
                f"The {what} include the class {unknown[0]!r}, which no training image has. "
                f"The training classes are {_listed(self.classes)}."
            )
        return Rows(self._checked(images.pixels, what), np.array([positions[label] for label in labels], np.int64))

    @property
    def _fitting(self) -> Fitting:
        return Fitting((self.shape[2], self.shape[1]), self.tones, self.always_on_white)

    def _checked(self, pixels: HostArray, what: str) -> HostArray:
        if list(pixels.shape[1:]) != self.shape:
            raise DataError(
                f"The {what} are {describe(pixels.shape)}, but the training images are {describe(self.shape)}. "
                "Convert them to match."
            )
        return pixels

    def _decisions(self) -> list[str]:
        augmenting = (
            "Training images are mirrored and shifted at random; --no-augment turns that off."
            if self.augment
            else "Training images are used as they are; --augment mirrors and shifts them at random."
        )
        return [
            f"Images are {describe(self.shape)}, in {len(self.classes)} classes: {_listed(self.classes)}.",
            *[f"The network sees them {self.zoom} times as large. --image-size sets another size."] * (self.zoom > 1),
            augmenting,
        ]

    def read_queries(self, source: str, options: DataOptions) -> Queries:
        _refuse_table_options(options)
        pixels, files, notes = read_unlabelled(source, self._fitting, _tracked)
        what = f"images of {source}" + (f", such as {files[0]}," if files and len(files) > 1 else "")
        return Queries(self._converted(pixels, what, notes), {"file": files} if files else {}, notes)

    def read_labelled(self, source: str, options: DataOptions, note: Note) -> Rows:
        sets = read_sets(source, self._fitting, _tracked, None, options)
        parts, notes = list(sets.parts.values()) if sets.test is None else [sets.test], list(sets.notes)
        pixels = self._converted(np.concatenate([part.pixels for part in parts]), f"images of {source}", notes)
        # One folder's names may all be numbers where another's are not.
        positions = {str(label): position for position, label in enumerate(self.classes)}
        labels = [str(label) for part in parts for label in part.labels.tolist()]
        if unknown := sorted(set(labels) - positions.keys()):
            notes.append(f"Training had no class {_listed(unknown)}. Its images count as mistakes, with no log loss.")
        for line in notes:
            note(line)
        return Rows(pixels, np.array([positions.get(label, metrics.UNKNOWN_CLASS) for label in labels], np.int64))

    def _converted(self, pixels: HostArray, what: str, notes: list[str]) -> HostArray:
        converted = resized(with_channels(pixels, self.shape[0]), self._fitting.size)
        if converted.shape[2:] != pixels.shape[2:]:
            notes.append(
                f"The images are {describe(pixels.shape)}, and were fitted to the size that the model learned from."
            )
        if converted.shape[1] < pixels.shape[1]:
            notes.append("The model learned from grey images, so these were turned grey.")
        return self._checked(converted, what)

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        first_format = {"tones": [0, 1 << 16], "always_on_white": True}
        return cls(**{**first_format, **state})

    def build_model(self, recipe: TrainingRecipe) -> nn.Module:
        parts: dict[str, nn.Module] = {"prepare": PrepareImages(self.mean, self.std, self.augment)}
        if self.zoom > 1:
            parts["enlarge"] = nn.Upsample(scale_factor=self.zoom, mode="bilinear")
        parts["net"] = self._network(recipe)
        if recipe.model in PRETRAINED:
            # The statistics of small batches would move the features from under the last layer.
            for layer in parts["net"].modules():
                if isinstance(layer, nn.BatchNorm2d):
                    layer.eval()
        return nn.Sequential(parts)

    def load_pretrained(self, model: nn.Module, recipe: TrainingRecipe, train: Rows) -> None:
        if recipe.model not in PRETRAINED:
            return
        source = f"timm/{recipe.model}.a1_in1k" if recipe.weights is None else recipe.weights
        model.net.load_pretrained(source)
        rows = np.random.default_rng(0).permutation(len(train))[:LAST_LAYER_IMAGES]
        head, model.net.fc = model.net.fc, nn.Identity()
        features = Trainer(model, batch_size=recipe.batch_size).predict(np.asarray(train.inputs)[rows])
        model.net.fc = head
        if not np.isfinite(features).all():
            raise DataError(f"The weights in {source} give values that are not finite. Use other weights.")
        weight, bias = last_layer.fitted(features, train.targets[rows], len(self.classes), recipe.balance_classes)
        head.load_state_dict({"weight": weight, "bias": bias})

    def _network(self, recipe: TrainingRecipe) -> nn.Module:
        classes, (channels, *size) = len(self.classes), self.shape
        if recipe.model == "cnn":
            return models.cnn(classes, channels, size, recipe.hidden or None, dropout=recipe.dropout)
        if recipe.model == "mlp":
            layers = models.mlp(
                prod(self.shape), classes, recipe.hidden or TrainingRecipe.hidden, dropout=recipe.dropout
            )
            return nn.Sequential(nn.Flatten(), *layers)
        shake = re.fullmatch(r"shake-shake-(\d+)-2x(\d+)d", recipe.model)
        if not shake and recipe.model not in PRETRAINED:
            raise ArgumentError(
                f"There is no model {recipe.model!r} for images. Use cnn, mlp, {', '.join(PRETRAINED)}, or "
                "shake-shake-26-2x32d with any depth and width."
            )
        if recipe.hidden or recipe.dropout:
            raise ArgumentError(
                f"{recipe.model} has its size in its name, and no dropout. Leave out --hidden and --dropout."
            )
        if shake:
            return models.shake_shake(int(shake[1]), int(shake[2]), classes, channels)
        return models.resnet(int(recipe.model.removeprefix("resnet")), classes, channels)

    def decode(self, outputs: HostArray, probabilities: bool) -> Columns:
        columns = {"prediction": np.array(self.classes)[outputs.argmax(axis=1)]}
        if probabilities:
            shares = np.exp(metrics.log_softmax(outputs))
            columns |= {f"probability_{label}": shares[:, n] for n, label in enumerate(self.classes)}
        return columns

    def outcomes(self, outputs: HostArray, targets: HostArray) -> list[metrics.Outcome]:
        return [metrics.Outcome("class", [str(label) for label in self.classes], outputs, targets)]


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    sides = re.fullmatch(r"(\d{1,9})(?: ?[x×X,] ?(\d{1,9}))?", str(text))
    width, height = (int(sides[1]), int(sides[2] or sides[1])) if sides else (0, 0)
    if not 0 < min(width, height) <= max(width, height) <= _LONGEST_SIDE:
        raise ArgumentError(
            f"--image-size is like 64 or 96x64, and the limit is {_LONGEST_SIDE:,} a side, not {text!r}."
        )
    return width, height


def _tracked(images: Iterable[HostArray | None], total: int) -> Iterator[HostArray | None]:
    with report.progress_bar(total, 0, total > 1) as show:
        for done, image in enumerate(images, 1):
            if show is not None:
                show(done, f"read {done:,}/{total:,} images")
            yield image


def _refuse_table_options(options: DataOptions, *excepted: str) -> None:
    kept = ("validation", "seed", "augment", "image_size", "test", *excepted)
    allowed = DataOptions(**{name: getattr(options, name) for name in kept})
    for field in fields(options):
        value = getattr(options, field.name)
        if value != getattr(allowed, field.name) and (field.name, value) != ("task", "classification"):
            flag = f"--{'no-' * (value is False)}{field.name.replace('_', '-')}"
            raise ArgumentError(
                f"{flag} is for tables, but this data is taken for images, to be classified, as any folder is. "
                "Leave it out, or name the table's file."
            )


def _channel_statistics(pixels: HostArray) -> tuple[list[float], list[float]]:
    """Each channel's mean and standard deviation, from exact integer sums, which need no copy of the images."""
    count = pixels[:, 0].size
    mean = pixels.sum(axis=(0, 2, 3), dtype=np.int64) / count
    variance = np.einsum("nchw,nchw->c", pixels, pixels, dtype=np.int64) / count - mean**2
    return mean.tolist(), np.sqrt(np.where(variance > 0, variance, 1)).tolist()


def _imagenet_statistics(channels: int) -> tuple[list[float], list[float]]:
    """What a pretrained network's inputs were normalized by. Channels that are not colours each count as grey."""
    levels = 255 * np.array([IMAGENET_MEAN, IMAGENET_STD])
    mean, std = (levels if channels == 3 else levels.mean(axis=1, keepdims=True).repeat(channels, axis=1)).tolist()
    return mean, std


def _listed(classes: list[Any]) -> str:
    return ", ".join(map(str, classes[:12])) + ("…" if len(classes) > 12 else "")
