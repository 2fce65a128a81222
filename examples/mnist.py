"""MNIST with a 784-128-10 network and Adam.

    python examples/mnist.py --data mnist.npz --device cpu

The digits are from LeCun, Cortes and Burges. The file holds x_train, y_train, x_test and y_test, as Keras stores them.
"""

import argparse
import time

import numpy as np

import gradcore
from gradcore import nn, optim
from gradcore.utils.data import DataLoader, TensorDataset


def load(path):
    """Training and test (pixels, labels) pairs, with pixels from 0 to 1."""
    with np.load(path) as file:
        return [
            (file[f"x_{part}"].astype("float32") / 255, file[f"y_{part}"].astype("int64")) for part in ("train", "test")
        ]


def train(path, device="cpu", epochs=40, seed=0):
    """Returns the test accuracy after the last epoch."""
    gradcore.manual_seed(seed)
    training, test = load(path)
    loader = DataLoader(TensorDataset(*training), batch_size=64, shuffle=True, device=device)
    test_images, test_labels = (gradcore.tensor(array, device=device) for array in test)

    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10)).to(device)
    nn.init.kaiming_normal_(model[1].weight, nonlinearity="relu")
    optimizer = optim.Adam(model.parameters(), lr=5e-4)
    # At a constant rate, the accuracy wanders by 0.2 points from one epoch to the next.
    schedule = optim.lr_scheduler.StepLR(optimizer, step_size=30, gamma=0.2)
    loss_fn = nn.CrossEntropyLoss()
    print(model.summary(test_images[:64]))

    @gradcore.no_grad()
    def accuracy():
        return (model(test_images).argmax(1) == test_labels).float().mean().item()

    for epoch in range(1, epochs + 1):
        losses = []
        for images, labels in loader:
            optimizer.zero_grad()
            loss = loss_fn(model(images), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        schedule.step()
        if epoch % 5 == 0 or epoch == epochs:
            print(f"epoch {epoch:2}  loss {gradcore.stack(losses).mean():.4f}  test accuracy {accuracy():.2%}")
    return accuracy()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="the path of mnist.npz")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    started = time.perf_counter()
    try:
        train(options.data, options.device, options.epochs, options.seed)
    except (gradcore.GradcoreError, OSError, ValueError, KeyError) as error:
        parser.error(str(error))
    print(f"{time.perf_counter() - started:.1f} seconds")


if __name__ == "__main__":
    main()
