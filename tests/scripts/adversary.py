"""A layer with its own gradient, a running average of the weights, and an adversarial example."""

import copy

import numpy as np
import torch
from torch import nn
from torch.autograd import Variable

torch.manual_seed(3)
rng = np.random.default_rng(0)
points = rng.normal(size=(200, 2))
X = torch.from_numpy(points).float()
y = torch.FloatTensor(points[:, 0] * points[:, 1] > 0).reshape(-1, 1)


class RoundThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input):
        ctx.save_for_backward(input)
        return torch.round(input * 8) / 8

    @staticmethod
    def backward(ctx, grad_output):
        (input,) = ctx.saved_tensors
        grad_input = grad_output.clone()
        grad_input[input.abs() > 4] = 0
        return grad_input


class Dense(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.weight = nn.Parameter(torch.Tensor(n_out, n_in))
        self.bias = nn.Parameter(torch.zeros(n_out))
        self.register_buffer("calls", torch.tensor(0))
        nn.init.kaiming_uniform_(self.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.calls += 1
        return RoundThrough.apply(torch.addmm(self.bias, x, self.weight.t()).clamp(min=0))


model = nn.Sequential(Dense(2, 32), nn.Linear(32, 1))
average = copy.deepcopy(model).requires_grad_(False)
optimizer, criterion = torch.optim.Adam(model.parameters(), lr=np.float64(0.03)), nn.BCEWithLogitsLoss()

for _ in range(25):
    for batch in torch.randperm(X.shape[0]).split(50):
        loss = criterion(model(X[batch]), y[batch]) + 1e-4 * sum(torch.norm(p, 1) for p in model.parameters())
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()
        for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
            slow.data.mul_(0.8).add_(fast.data, alpha=0.2)


def accuracy(inputs):
    with torch.inference_mode():
        return np.mean(torch.sigmoid(average(inputs)).round().cpu().numpy() == y.numpy())


inputs = Variable(X.clone(), requires_grad=True)
(slope,) = torch.autograd.grad(criterion(average(inputs), y), inputs)
attacked = torch.clamp(inputs + 0.3 * slope.sign(), X.min(), X.max()).detach()
print(f"clean {accuracy(X):.1%}, attacked {accuracy(attacked):.1%}", model[0].calls, torch.__version__)
assert accuracy(X) > 0.9 > accuracy(attacked)
assert torch.allclose((attacked - X).abs().max(), torch.tensor(0.3))
