"""Labelled images, from the forms in which people keep them, as uint8 arrays of (images, channels, height, width)."""

from gradcore.data.images.sets import Images, ImageSets
from gradcore.data.images.sources import holds_images, read_sets, read_unlabelled

__all__ = ["ImageSets", "Images", "holds_images", "read_sets", "read_unlabelled"]
