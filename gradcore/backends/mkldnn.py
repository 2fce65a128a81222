"""gradcore does not use oneDNN. These settings can be set and read, and change nothing."""

from gradcore.backends.cudnn import flags as flags
from gradcore.backends.cudnn import is_available as is_available

enabled, deterministic = True, False

__all__: list[str] = []
