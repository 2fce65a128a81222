"""A physics-informed network (Raissi et al., 2019) that solves the heat equation from no data.

    python examples/heat_equation.py --device cpu

A rod has u_t = u_xx / π² for x and t from 0 to 1. Its ends are held at 0, and it starts as sin(πx). The exact solution
is exp(−t) sin(πx), and the network ends within 0.01 of it everywhere.
"""

import argparse
import math

import gradcore
from gradcore import nn, optim
from gradcore.autograd import grad


def network(width=32):
    hidden = [layer for _ in range(2) for layer in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(nn.Linear(2, width), nn.Tanh(), *hidden, nn.Linear(width, 1))


def physics_loss(model, inside, edge):
    """How far the model is from the equation at points `inside`, and from the known values on the `edge`."""
    inside = inside.detach().requires_grad_()
    u_x, u_t = grad(model(inside).sum(), inside, create_graph=True)[0].unbind(1)
    u_xx = grad(u_x.sum(), inside, create_graph=True)[0][:, 0]
    # sin(πx) is the starting temperature, and is 0 at both ends.
    misfit = model(edge)[:, 0] - (math.pi * edge[:, 0]).sin()
    return (u_t - u_xx / math.pi**2).square().mean() + misfit.square().mean()


def random_points(device, count=512):
    """Rows of (x, t): anywhere, and where t = 0, x = 0 or x = 1."""
    inside, edge = gradcore.rand(count, 2, device=device), gradcore.rand(3, count // 8, 2, device=device)
    edge[0, :, 1], edge[1, :, 0], edge[2, :, 0] = 0, 0, 1
    return inside, edge.view(-1, 2)


def train(device="cpu", steps=4000):
    """Returns the largest error on a grid."""
    gradcore.manual_seed(0)
    model = network().to(device)
    optimizer = optim.Adam(model.parameters(), lr=1e-2)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss = physics_loss(model, *random_points(device))
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 500 == 0:
            print(f"step {step:5}  loss {loss.item():.2e}")
    side = gradcore.linspace(0, 1, 101, device=device)
    x, t = gradcore.meshgrid(side, side, indexing="ij")
    with gradcore.no_grad():
        error = (model(gradcore.stack([x, t], -1))[..., 0] - (-t).exp() * (math.pi * x).sin()).abs().max().item()
    print(f"largest error {error:.4f}")
    return error


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--steps", type=int, default=4000)
    train(**vars(parser.parse_args()))
