"""The workloads' networks in JAX, channels last, read off the structure and names of the gradcore model."""

import jax
import jax.numpy as jnp


def convert(name, values):
    """Weights in the layouts that XLA multiplies without transposing."""
    if values.ndim == 4:
        return values.transpose(2, 3, 1, 0)
    return values.T if values.ndim == 2 and not name.startswith(("tokens", "positions")) else values


def heat_loss(network, inside, edge):
    slopes = jax.grad(lambda points: network(points).sum())
    first, pull = jax.vjp(slopes, inside)
    u_xx = pull(jnp.zeros_like(inside).at[:, 0].set(1))[0][:, 0]
    misfit = network(edge)[:, 0] - jnp.sin(jnp.pi * edge[:, 0])
    return jnp.square(first[:, 1] - u_xx / jnp.pi**2).mean() + jnp.square(misfit).mean()


def ppo_loss(networks, seen, actions, old_log_probs, advantages, returns):
    outputs = networks(seen)
    log_probs = jax.nn.log_softmax(outputs["actor"])
    ratio = jnp.exp(jnp.take_along_axis(log_probs, actions[:, None], 1)[:, 0] - old_log_probs)
    advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)
    gain = jnp.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages).mean()
    entropy = -(jnp.exp(log_probs) * log_probs).sum(1).mean()
    return 0.5 * jnp.square(outputs["critic"][:, 0] - returns).mean() - gain - 0.01 * entropy


JAX_LOSSES = {"heat": heat_loss, "ppo": ppo_loss}


class Pass:
    """One forward pass. It gathers the new running statistics in `buffers`."""

    def __init__(self, model, weights, buffers, key, training):
        self.names = {module: name for name, module in model.named_modules()}
        self.weights, self.buffers, self.key, self.training = weights, dict(buffers), key, training

    def __call__(self, module, x):
        return getattr(self, type(module).__name__)(module, x)

    def weight(self, module, name="weight"):
        return self.weights[f"{self.names[module]}.{name}"]

    def Sequential(self, module, x):
        for layer in module:
            x = self(layer, x)
        return x

    def ModuleDict(self, module, x):
        return {name: self(network, x) for name, network in module.items()}

    def Reader(self, module, x):
        w_ih, w_hh, b_ih, b_hh = (self.weight(module.lstm, name) for name, _ in module.lstm.named_parameters())

        def cell(state, fed):
            i, f, g, o = jnp.split(fed + state[0] @ w_hh, 4, axis=1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        zeros = jnp.zeros((len(x), len(w_hh)))
        (h, _), _ = jax.lax.scan(cell, (zeros, zeros), x.swapaxes(0, 1) @ w_ih + (b_ih + b_hh))
        return self(module.head, h)

    def Linear(self, module, x):
        return x @ self.weight(module) + self.weight(module, "bias")

    def Conv2d(self, module, x):
        padding, layouts = [(n, n) for n in module.padding], ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, self.weight(module), module.stride, padding, dimension_numbers=layouts)

    def ReLU(self, module, x):
        return jax.nn.relu(x)

    def Tanh(self, module, x):
        return jnp.tanh(x)

    def GELU(self, module, x):
        return jax.nn.gelu(x, approximate=False)

    def AdaptiveAvgPool2d(self, module, x):
        return x.mean((1, 2))

    def Flatten(self, module, x):
        return x

    def normalized(self, module, x, mean, variance):
        return (x - mean) * jax.lax.rsqrt(variance + 1e-5) * self.weight(module) + self.weight(module, "bias")

    def LayerNorm(self, module, x):
        return self.normalized(module, x, x.mean(-1, keepdims=True), x.var(-1, keepdims=True))

    def BatchNorm1d(self, module, x):
        names = [f"{self.names[module]}.running_{kind}" for kind in ("mean", "var")]
        if not self.training:
            return self.normalized(module, x, *(self.buffers[name] for name in names))
        axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
        mean, variance = x.mean(axes), x.var(axes)
        for name, new in zip(names, (mean, variance * count / (count - 1)), strict=True):
            self.buffers[name] = 0.9 * self.buffers[name] + 0.1 * new
        return self.normalized(module, x, mean, variance)

    BatchNorm2d = BatchNorm1d

    def Projection(self, module, x):
        shifted = jnp.pad(x[:, 1:, 1:], ((0, 0), (0, 1), (0, 1), (0, 0)))
        return self(module.norm, jnp.concatenate([self(module.straight, x), self(module.shifted, shifted)], -1))

    def Block(self, module, x):
        active = jax.nn.relu(x)
        a, b = self(module.branch1, active), self(module.branch2, active)
        self.key, key = jax.random.split(self.key)
        alpha, beta = jax.random.uniform(key, (2, len(x), 1, 1, 1)) if self.training else (0.5, 0.5)
        mixed = b + beta * (a - b) + jax.lax.stop_gradient((alpha - beta) * (a - b))
        return mixed + (x if module.projection is None else self(module.projection, active))

    def Transformer(self, module, x):
        parts = jnp.split(self(module.qkv, self(module.norm1, x)), 3, axis=-1)
        q, k, v = (part.reshape(*x.shape[:2], module.heads, -1) for part in parts)
        x = x + self(module.project, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
        return x + self(module.feed, x)

    def GPT(self, module, tokens):
        logits = self(module.body, self.weight(module.tokens)[tokens] + self.weight(module.positions))
        return logits.reshape(-1, logits.shape[-1])
