"""Fine-tune a pretrained ResNet-18 on a folder of photos, which has a folder for each class.

    python examples/finetune_resnet.py --data photos --out photos.safetensors

The weights come from the Hugging Face hub, or from a folder given as --weights. A fifth of the photos is held out.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import gradcore
import gradcore.nn.functional as F
from gradcore import models, optim
from gradcore.utils.data import DataLoader, TensorDataset, random_split

#: ImageNet's, by which the network's inputs were normalized when it was first trained.
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def read_photo(path, side):
    """The square in the middle, as bytes with the channels first."""
    try:
        with Image.open(path) as photo:
            square = ImageOps.fit(ImageOps.exif_transpose(photo).convert("RGB"), (side, side))
    except OSError as error:
        raise ValueError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error
    return np.asarray(square).transpose(2, 0, 1)


def read_folder(folder, side):
    """The names of the classes, and a data set of their photos."""
    readable = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    found = [path for path in sorted(folder.glob("[!.]*/[!.]*")) if path.suffix.lower() in readable]
    classes = sorted({path.parent.name for path in found})
    if len(classes) < 2 or len(found) < 10:
        raise ValueError(f"{folder} needs a folder for each of two or more classes, and 10 or more photos in them.")
    photos = gradcore.tensor(np.stack([read_photo(path, side) for path in found]))
    return classes, TensorDataset(photos, gradcore.tensor([classes.index(path.parent.name) for path in found]))


def normalized(photos):
    mean, std = (gradcore.tensor(values, device=photos.device)[:, None, None] for values in (MEAN, STD))
    return (photos / 255 - mean) / std


def mirrored_at_random(photos):
    return gradcore.where(gradcore.rand(len(photos), 1, 1, 1, device=photos.device) < 0.5, photos.flip(-1), photos)


@gradcore.no_grad()
def accuracy(model, loader, device):
    model.eval()
    right = sum((model(normalized(x.to(device))).argmax(1) == y.to(device)).sum().item() for x, y in loader)
    return right / len(loader.dataset)


def run(options):
    classes, photos = read_folder(options.data, options.image_size)
    gradcore.manual_seed(options.seed)
    training, held_out = random_split(photos, [0.8, 0.2])
    # BatchNorm learns nonsense from a last batch of very few photos.
    batches = DataLoader(training, min(options.batch_size, len(training)), shuffle=True, drop_last=True)
    print(f"{len(photos):,} photos of {len(classes)} classes: {', '.join(classes)}")

    model = models.resnet(18, len(classes), pretrained=options.weights).to(options.device)
    # The last layer is new, so it has further to go than the others.
    trained = [p for name, p in model.named_parameters() if not name.startswith("fc.")]
    optimizer = optim.AdamW([{"params": trained}, {"params": model.fc.parameters(), "lr": 20 * options.lr}], options.lr)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(batches))

    started = time.perf_counter()
    for epoch in range(1, options.epochs + 1):
        model.train()
        total = 0.0
        for x, y in batches:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(normalized(mirrored_at_random(x.to(options.device)))), y.to(options.device))
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        score = accuracy(model, DataLoader(held_out, options.batch_size), options.device)
        seconds = time.perf_counter() - started
        print(f"epoch {epoch}  loss {total / len(batches):.3f}  held-out accuracy {score:.1%}  {seconds:.0f} s")
    if options.out:
        gradcore.save(model.state_dict(), options.out)


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, type=Path, help="a folder with a folder of photos for each class")
    parser.add_argument("--weights", default="timm/resnet18.a1_in1k", help="a name on the hub, a folder or a file")
    parser.add_argument("--out", help="a file for the new weights, whose classes are in order of name")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--epochs", type=count, default=5)
    parser.add_argument("--batch-size", type=count, default=16)
    parser.add_argument("--image-size", type=count, default=160, help="the side that photos are fitted to")
    parser.add_argument("--lr", type=float, default=5e-4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.out and not Path(options.out).parent.is_dir():
        parser.error(f"There is no folder {Path(options.out).parent} for --out.")
    try:
        run(options)
    except (gradcore.GradcoreError, OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
