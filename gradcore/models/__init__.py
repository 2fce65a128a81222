"""The networks that the command line trains, to use from Python as well.

Each function returns an `nn.Sequential` on the CPU, whose outputs are logits or plain values.

```python
import gradcore
from gradcore import models

network = models.shake_shake(depth=8, width=16, num_classes=5, in_channels=1)
assert network(gradcore.randn(4, 1, 28, 28)).shape == (4, 5)
```
"""

from gradcore.models.feedforward import cnn, mlp
from gradcore.models.shake import shake_shake

__all__ = ["cnn", "mlp", "shake_shake"]
