"""California Housing with AdamW: a hand-written training loop over two explicit arenas.

    python examples/california_housing.py --data housing.csv --device cpu

The data are from Pace & Barry (1997), as prepared by A. Géron. Every fifth row is held out.
"""

import argparse
import csv
import sys
import time

import numpy as np

import gradcore
from gradcore import nn, optim
from gradcore.utils.data import DataLoader, TensorDataset

FEATURES = [
    "longitude",
    "latitude",
    "housing_median_age",
    "total_rooms",
    "total_bedrooms",
    "population",
    "households",
    "median_income",
]
TARGET = "median_house_value"


def load(path):
    """Training and test (features, target) pairs. Blanks and scales come from the training rows alone."""
    with open(path, newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file)
        if absent := [name for name in (*FEATURES, TARGET) if name not in (reader.fieldnames or ())]:
            raise ValueError(f"{path} is not housing.csv: its comma-separated header lacks {', '.join(absent)}.")
        table = np.array([[float(row[name] or "nan") for name in (*FEATURES, TARGET)] for row in reader])
    table = table[~np.isnan(table[:, -1])]
    features, target = table[:, :-1], table[:, -1:] / 100_000
    held_out = np.arange(len(table)) % 5 == 0
    features = np.where(np.isnan(features), np.nanmedian(features[~held_out], axis=0), features)
    features = (features - features[~held_out].mean(axis=0)) / features[~held_out].std(axis=0)
    return [(features[rows].astype("float32"), target[rows].astype("float32")) for rows in (~held_out, held_out)]


def build_model(nn=nn):
    return nn.Sequential(
        nn.Linear(8, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
    )


def train(path, device="cpu", epochs=200, seed=0):
    """Returns the test RMSE, in units of $100,000."""
    gradcore.manual_seed(seed)
    permanent, temporary = gradcore.Arena(1 << 20, device=device), gradcore.Arena(4 << 20, device=device)
    training, test = load(path)
    loader = DataLoader(TensorDataset(*training), batch_size=128, shuffle=True, drop_last=True, device=device)
    with permanent.use():
        model = build_model().to(device)
    optimizer = optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.01, arena=permanent)
    loss_fn = nn.HuberLoss()

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_fn(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    for epoch in range(1, epochs + 1):
        for x, y in loader:
            with temporary.scope():
                loss = step(x, y)
        if epoch % 20 == 0:
            print(f"epoch {epoch:3}  last batch's loss {loss:.4f}")

    model.eval()
    with gradcore.no_grad(), temporary.scope():
        x, y = (gradcore.tensor(array, device=device) for array in test)
        predicted = model(x)
        huber, rmse = loss_fn(predicted, y).item(), nn.functional.mse_loss(predicted, y).item() ** 0.5
    print(f"test Huber loss {huber:.4f}, RMSE {rmse:.4f} (in $100,000)")
    print(f"arena peaks: permanent {permanent.peak:,} bytes, temporary {temporary.peak:,} bytes")
    return rmse


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="the path of housing.csv")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    started = time.perf_counter()
    try:
        train(options.data, options.device, options.epochs, options.seed)
    except (gradcore.GradcoreError, OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    print(f"{time.perf_counter() - started:.1f} seconds")


if __name__ == "__main__":
    main()
