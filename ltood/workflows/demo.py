"""A small long-tailed data set of real images that needs no download."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from ltood.errors import LtoodError
from ltood.inference.evaluation import Evaluation
from ltood.inference.model import Model
from ltood.workflows.train import train

TRAINING_IMAGES = {0: 130, 1: 110, 2: 60, 3: 30, 4: 15, 5: 8}
TEST_IMAGES = 45
OUTLIERS, UNKNOWN = (8, 9), (6, 7)
RECIPE = "scratch"
SETTINGS = {"backbone": "resnet10t", "image_size": 16, "epochs": 14, "batch_size": 32, "holdout": 0.3}
SETTINGS |= {"flip": False, "cutout": 0, "jitter": 0.2, "greyscale": 0}
MARKER = ".ltood-demo"


def run(folder: Path) -> Evaluation:
    write_digits(folder)
    return train_on_digits(folder, "model").evaluate(folder / "test", folder / "unknown")


def train_on_digits(folder: Path, name: str, changes: Mapping[str, int] = {}, device: str | None = None) -> Model:
    return train(
        folder / "train",
        folder / name,
        recipe=RECIPE,
        settings={**SETTINGS, **changes},
        outliers=folder / "outliers",
        device=device,
        overwrite=True,
    )


def write_digits(folder: Path) -> None:
    """Write train/, test/, outliers/ and unknown/ from the UCI handwritten digits that scikit-learn ships."""
    if folder.exists() and not (folder / MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise LtoodError(f"{folder} holds other files; give --out a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    digits = load_digits()
    for digit in range(10):
        rows = np.random.default_rng(digit).permutation(np.flatnonzero(digits.target == digit))
        if digit in TRAINING_IMAGES:
            parts = {
                f"test/{digit}": rows[:TEST_IMAGES],
                f"train/{digit}": rows[TEST_IMAGES:][: TRAINING_IMAGES[digit]],
            }
        else:
            parts = {"outliers": rows} if digit in OUTLIERS else {"unknown": rows[: 2 * TEST_IMAGES]}
        for name, chosen in parts.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            for row in chosen:
                Image.fromarray((255 - digits.images[row] * 255 / 16).astype(np.uint8)).save(
                    folder / name / f"{row}.png"
                )
