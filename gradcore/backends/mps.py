"""gradcore does not run on Apple's GPUs."""

from gradcore.backends.cudnn import is_available

is_built = is_available

__all__: list[str] = []
