"""The networks that the command line trains, to use from Python as well.

Each is made on the CPU, and its outputs are logits or plain values.

```python
import gradcore
from gradcore import models

network = models.shake_shake(depth=8, width=16, num_classes=5, in_channels=1)
assert network(gradcore.randn(4, 1, 28, 28)).shape == (4, 5)
```
"""

from gradcore.models.feedforward import cnn, mlp
from gradcore.models.hub import pretrained_file
from gradcore.models.residual import resnet
from gradcore.models.shake import shake_shake

__all__ = ["cnn", "mlp", "pretrained_file", "resnet", "shake_shake"]
