"""A 784-128-32-128-784 autoencoder of MNIST digits, with a picture of what it reconstructs.

    python examples/autoencoder.py --data mnist.npz --picture digits.png --device cpu

The digits are from LeCun, Cortes and Burges. The file holds x_train and x_test, as Keras stores them.
"""

import argparse

import numpy as np

import gradcore
import gradcore.nn.functional as F
from gradcore import nn, optim
from gradcore.utils.data import DataLoader, TensorDataset


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 32))
        self.decoder = nn.Sequential(
            nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 784), nn.Sigmoid(), nn.Unflatten(1, (28, 28))
        )

    def forward(self, images):
        return self.decoder(self.encoder(images))


def draw(path, images, reconstructions):
    """A row of digits above a row of their reconstructions."""
    from matplotlib.image import imsave

    imsave(path, np.block([list(images.numpy()), list(reconstructions.numpy())]), cmap="gray_r", vmin=0, vmax=1)


def train(path, device="cpu", epochs=20, picture=None):
    """Returns the mean squared error of a test pixel, on a scale of 0 to 1."""
    gradcore.manual_seed(0)
    with np.load(path) as file:
        training, test = (gradcore.tensor(file[key], device=device).float() / 255 for key in ("x_train", "x_test"))
    loader = DataLoader(TensorDataset(training), batch_size=128, shuffle=True)
    model = Autoencoder().to(device)
    optimizer = optim.AdamW(model.parameters(), lr=1e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=epochs)

    for epoch in range(1, epochs + 1):
        for (images,) in loader:
            optimizer.zero_grad()
            F.mse_loss(model(images), images).backward()
            optimizer.step()
        schedule.step()
        with gradcore.no_grad():
            reconstructions = model(test)
        error = F.mse_loss(reconstructions, test).item()
        print(f"epoch {epoch:2}  test squared error {error:.4f}")
    if picture:
        draw(picture, test[:16], reconstructions[:16])
    return error


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="the path of mnist.npz")
    parser.add_argument("--picture", help="where to write a PNG of 16 test digits and their reconstructions")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args(arguments)
    try:
        train(options.data, options.device, options.epochs, options.picture)
    except (gradcore.GradcoreError, OSError, ValueError, KeyError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
