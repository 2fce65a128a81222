"""Each way to run a training step. A contender's `run()` trains on every batch once, and gives the losses."""

import copy
import functools
import importlib

import numpy as np

from benchmarks.speed.workloads import LOSSES, initial_weights

ADAMW = {"lr": 1e-3, "weight_decay": 0.01}


class Imperative:
    """gradcore or PyTorch, from the same lines."""

    def __init__(self, name, workload, device):
        library, _, self.mode = name.partition(" ")
        self.lib = lib = importlib.import_module(library)
        self.device, self.model, self.workload = device, workload.build(lib), workload
        with lib.no_grad():
            for key, values in initial_weights(self.model).items():
                dict(self.model.named_parameters())[key].copy_(lib.tensor(values))
        self.model.to(device)
        self.batches = [[lib.tensor(array, device=device) for array in batch] for batch in workload.batches()]
        tuned = library == "torch" and self.mode != "eager"
        if library == "gradcore":
            # On a GPU, PyTorch by default convolves in TF32, and multiplies matrices in true float32.
            lib.set_float32_matmul_precision("high" if len(workload.shape) == 4 else "highest")
        if tuned and len(workload.shape) == 4:
            self.model.to(memory_format=lib.channels_last)
            self.batches = [(x.contiguous(memory_format=lib.channels_last), y) for x, y in self.batches]
        last = list(self.model.parameters())[-1].detach()
        self.corner = last[(0,) * last.ndim]
        self.loss_fn = lib.nn.CrossEntropyLoss() if workload.classes else lib.nn.HuberLoss()
        self.step = self._step(lib.optim.AdamW(self.model.parameters(), **ADAMW, **({"fused": True} if tuned else {})))

    def _step(self, optimizer):
        model, loss_fn, is_torch = self.model, self.loss_fn, self.lib.__name__ == "torch"
        parameters, clip = list(model.parameters()), self.workload.clip

        def forward(x, y):
            return loss_fn(model(x), y)

        if self.workload.loss:
            forward = functools.partial(LOSSES[self.workload.loss], self.lib, model)
        if self.mode == "autocast":
            forward = self.lib.autocast(self.device, dtype=self.lib.bfloat16)(forward)
        if is_torch and self.mode == "compile":
            self.lib.compiler.reset()
            forward = self.lib.compile(forward, dynamic=False)

        def step(*batch):
            optimizer.zero_grad()
            loss = forward(*batch)
            loss.backward()
            if clip:
                self.lib.nn.utils.clip_grad_norm_(parameters, clip)
            optimizer.step()
            return loss

        return self.lib.compile(step) if self.mode == "compile" and not is_torch else step

    def evaluate(self):
        x, y = self.batches[0]
        with self.lib.no_grad():
            loss = self.loss_fn(self.model.eval()(x), y).item()
        self.model.train()
        return loss

    def first_step(self):
        return self.step(*self.batches[0]).item()

    def run(self):
        step = self.step
        losses = [step(*batch) for batch in self.batches]
        # A loss may be ready before its step is over, and a weight is not.
        self.corner.item()
        return losses


class TorchGraph(Imperative):
    """PyTorch's whole step as a CUDA Graph. Each batch is copied in, and each loss out."""

    def _step(self, optimizer):
        torch, step, self.optimizer = self.lib, super()._step(optimizer), optimizer
        inputs, start = [x.clone() for x in self.batches[0]], copy.deepcopy(self.model.state_dict())
        optimizer.param_groups[0]["capturable"] = True
        with torch.cuda.device(self.device):
            graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                for _ in range(3):
                    step(*inputs)
            torch.cuda.synchronize()
            with torch.cuda.graph(graph, stream=side):
                loss = step(*inputs).detach()
        # Undo the warm-up in place, so that the losses are everyone else's.
        self.model.load_state_dict(start)
        for state in optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()

        def replay(*batch):
            for fixed, x in zip(inputs, batch, strict=True):
                fixed.copy_(x)
            graph.replay()
            return loss.clone()

        return replay


class Jax:
    """`jax.jit` on one step with donated buffers, or on a `lax.scan` over all the batches."""

    def __init__(self, name, workload, device):
        import jax
        import optax

        import gradcore
        from benchmarks.speed.jax_models import JAX_LOSSES, Pass, convert

        model, optimizer = workload.build(gradcore), optax.adamw(ADAMW["lr"], weight_decay=ADAMW["weight_decay"])
        if workload.clip:
            optimizer = optax.chain(optax.clip_by_global_norm(workload.clip), optimizer)
        weights = {name: convert(name, values) for name, values in initial_weights(model).items()}
        buffers = {name: buffer.numpy() for name, buffer in model.named_buffers() if "running" in name}
        batches = [(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x, *rest) for x, *rest in workload.batches()]
        loss_fn = optax.softmax_cross_entropy_with_integer_labels if workload.classes else optax.huber_loss

        def forward(weights, buffers, key, x, *rest, training=True):
            network = Pass(model, weights, buffers, key, training)
            run = functools.partial(network, model)
            loss = JAX_LOSSES[workload.loss](run, x, *rest) if workload.loss else loss_fn(run(x), *rest).mean()
            return loss, (network.buffers, network.key)

        def step(state, batch):
            weights, moments, *rest = state
            (loss, rest), grads = jax.value_and_grad(forward, has_aux=True)(weights, *rest, *batch)
            updates, moments = optimizer.update(grads, moments, weights)
            return (optax.apply_updates(weights, updates), moments, *rest), loss

        def on_device(tree):
            return jax.tree.map(jax.numpy.array, tree)

        self.state = (on_device(weights), on_device(optimizer.init(weights)), on_device(buffers), jax.random.key(0))
        self.batches, self.stacked = on_device(batches), on_device(tuple(map(np.stack, zip(*batches, strict=True))))
        self.step = jax.jit(step, donate_argnums=0)
        self.scan = jax.jit(lambda *args: jax.lax.scan(step, *args), donate_argnums=0) if name == "jax scan" else None
        self.forward = jax.jit(forward, static_argnames="training")

    def evaluate(self):
        weights, _, *rest = self.state
        return self.forward(weights, *rest, *self.batches[0], training=False)[0].item()

    def first_step(self):
        self.state, loss = self.step(self.state, self.batches[0])
        return loss.item()

    def run(self):
        if self.scan:
            self.state, losses = self.scan(self.state, self.stacked)
            return losses.block_until_ready()
        losses = []
        for batch in self.batches:
            self.state, loss = self.step(self.state, batch)
            losses.append(loss)
        loss.block_until_ready()
        return losses


class OptimizerAlone:
    """`opt.step()` on 16 square matrices, outside any `compile`. Its "losses" are one weight's values."""

    SHAPES = {"adamw": [(1024, 1024)] * 16, "adamw-256M": [(4096, 4096)] * 16}  # noqa: RUF012

    def __init__(self, name, job, device):
        rng, library = np.random.default_rng(0), name.partition(" ")[0]
        weights, grads = ([rng.standard_normal(shape, "float32") for shape in self.SHAPES[job]] for _ in range(2))
        self.run = (self._jax if library == "jax" else self._imperative)(name, weights, grads, device)

    def _imperative(self, name, weights, grads, device):
        lib = importlib.import_module(name.partition(" ")[0])
        params = [lib.nn.Parameter(lib.tensor(values, device=device)) for values in weights]
        for param, grad in zip(params, grads, strict=True):
            param.grad = lib.tensor(grad, device=device)
        optimizer = lib.optim.AdamW(params, **ADAMW, **({"fused": True} if name == "torch fused" else {}))
        # Reading a value stalls a GPU, so it takes many steps between reads.
        corner, steps = params[-1].detach()[0, 0], 1 if device == "cpu" else 20

        def run():
            for _ in range(steps):
                optimizer.step()
            return [corner.item()] * steps

        return run

    def _jax(self, name, weights, grads, device):
        import jax
        import optax

        optimizer = optax.adamw(ADAMW["lr"], weight_decay=ADAMW["weight_decay"])
        weights, grads = jax.tree.map(jax.numpy.array, (weights, grads))
        state = weights, optimizer.init(weights)

        def update(state, grads):
            updates, moments = optimizer.update(grads, state[1], state[0])
            weights = optax.apply_updates(state[0], updates)
            return (weights, moments), weights[-1][0, 0]

        update = jax.jit(update, donate_argnums=0)

        def run():
            nonlocal state
            state, corner = update(state, grads)
            return [corner.item()]

        return run


class OneRow(Imperative):
    """Prediction for one row at a time. Its "losses" are the predictions."""

    def _step(self, optimizer):
        lib, model = self.lib, self.model.eval()
        self.batches = [(x[:1].clone(),) for x, _ in self.batches]
        return lib.compile(model) if self.mode == "compile" else model

    def run(self):
        step = self.step
        with self.lib.no_grad():
            return [step(x).item() for (x,) in self.batches]
