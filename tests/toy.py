"""Tiny generated images and settings, so that no test downloads anything."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

SIZES = {"blue": 40, "green": 24, "red": 12, "yellow": 6}
COLOURS = {
    "blue": (30, 60, 220),
    "green": (30, 200, 60),
    "red": (220, 40, 30),
    "yellow": (230, 220, 40),
    "white": (245, 245, 245),
    "purple": (150, 20, 170),
    "black": (5, 5, 5),
}
BACKBONE = {"backbone": "test_vit", "weights": "random", "image_size": 32}
FROZEN = BACKBONE | {"steps": 30, "aux_steps": 5, "neck_width": 32}
TUNED = {"backbone": "test_resnet", "image_size": 16, "epochs": 4, "batch_size": 16, "holdout": 0.25}


def picture(name, number=0, size=(40, 32)):
    """A disc of the class's colour on a noisy ground."""
    rng = np.random.default_rng([list(COLOURS).index(name), number])
    y, x = np.mgrid[: size[1], : size[0]]
    disc = np.hypot(x / size[0] - rng.uniform(0.4, 0.6), y / size[1] - rng.uniform(0.4, 0.6)) < 0.42
    pixels = np.where(disc[..., None], np.array(COLOURS[name]) + rng.normal(0, 8, 3), 120)
    return Image.fromarray((pixels + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8))


def write_classes(folder, sizes, start=0):
    for name, count in sizes.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(start, start + count):
            picture(name, number).save(folder / name / f"{number}.png")
    return folder


def as_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def command(*words):
    return [sys.executable, "-m", "ltood", *map(str, words)]


def run(*words, **options):
    """ltood in a process of its own."""
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=300, **options)


def snapshot(folder):
    return {name: Path(folder, name).read_bytes() for name in os.listdir(folder)}


def cloud(counts, width, seed=0, noise=0.5):
    """Features around fixed class centres, and their labels."""
    centres = torch.randn(len(counts), width, generator=torch.Generator().manual_seed(99))
    labels = torch.repeat_interleave(torch.tensor(counts))
    offsets = torch.randn(len(labels), width, generator=torch.Generator().manual_seed(seed))
    return centres[labels] + noise * offsets, labels
