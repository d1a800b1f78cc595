"""Train the float LeNet-5 behind the built-in `lenet5`, and save it as ONNX.

    python tools/train_lenet5.py MNIST_FOLDER --out lenet5.onnx

The last 5,000 training digits are held out, and the epoch that does best on them is kept.
The test digits are never opened.
"""

import argparse
import copy
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from refmodel.stimulus.images import read_idx, resize

MEAN, STD = 0.1307, 0.3081
HELD_OUT = 5_000
BATCH = 128


def lenet5() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def training_digits(folder: Path) -> tuple[Tensor, Tensor]:
    """Pixels in [0, 1] at 32x32, and their labels."""

    def idx(stem: str) -> Path:
        found = sorted(folder.glob(f"{stem}*ubyte*"))
        if not found:
            raise SystemExit(f"{folder} has no {stem} IDX file")
        return found[0]

    images = resize(read_idx(idx("train-images"))[:, None], 32, 32)
    return torch.tensor(images) / 255, torch.tensor(read_idx(idx("train-labels"))).long()


def distort(pixels: Tensor) -> Tensor:
    """A small random rotation, zoom, shear and shift of each digit."""
    count = len(pixels)

    def within(limit: float) -> Tensor:
        return (torch.rand(count) * 2 - 1) * limit

    angle, wide, tall = within(0.2), 1 + within(0.12), 1 + within(0.12)
    rows = [
        [wide * angle.cos(), within(0.1) - angle.sin(), within(0.15)],
        [angle.sin(), tall * angle.cos(), within(0.15)],
    ]
    affine = torch.stack([torch.stack(row, 1) for row in rows], 1)
    grid = functional.affine_grid(affine, list(pixels.shape), align_corners=False)
    return functional.grid_sample(pixels, grid, align_corners=False)


def train(pixels: Tensor, labels: Tensor, epochs: int) -> nn.Module:
    count = len(pixels) - HELD_OUT
    model = lenet5()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    steps = epochs * -(-count // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps)
    best, best_right = model, -1
    for epoch in range(epochs):
        model.train()
        for batch in torch.randperm(count).split(BATCH):
            logits = model((distort(pixels[batch]) - MEAN) / STD)
            optimiser.zero_grad()
            functional.cross_entropy(logits, labels[batch], label_smoothing=0.05).backward()
            optimiser.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            guesses = model((pixels[count:] - MEAN) / STD).argmax(1)
        right = int((guesses == labels[count:]).sum())
        print(f"epoch {epoch + 1}: {right} of {HELD_OUT} held-out digits right", flush=True)
        if right >= best_right:
            best, best_right = copy.deepcopy(model), right
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="folder with the MNIST IDX files")
    parser.add_argument("--out", type=Path, default=Path("lenet5.onnx"))
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    model = train(*training_digits(options.folder), options.epochs)
    example = (torch.zeros(2, 1, 32, 32),)
    torch.onnx.export(
        model, example, options.out, dynamic_shapes=({0: "cases"},), external_data=False
    )


if __name__ == "__main__":
    main()
