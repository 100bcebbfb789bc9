"""Training images, decoded once. The operating system keeps a small set in memory and streams a large one from disk."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class ImageStore:
    """Rows of a file of pixels. Indexing reads them, like indexing a tensor."""

    pixels: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        chosen = self.rows[rows if isinstance(rows, slice) else rows.numpy()]
        return torch.from_numpy(self.pixels[chosen]).permute(0, 3, 1, 2)


Inputs = Tensor | ImageStore  # what the trunk gives: features, or pixels where the backbone trains


def select(inputs: Inputs, rows: np.ndarray) -> Inputs:
    if isinstance(inputs, ImageStore):
        return ImageStore(inputs.pixels, inputs.rows[rows])
    return inputs[torch.from_numpy(rows)]


class StoreWriter:
    """Collects pixels in a nameless file, which goes away with the process however that ends."""

    def __init__(self, folder: Path | None) -> None:
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.count = 0

    def append(self, pixels: np.ndarray) -> None:
        self.file.write(pixels.transpose(1, 2, 0).tobytes())
        self.count += 1

    def finish(self, size: int) -> ImageStore:
        with self.file:
            self.file.flush()
            pixels = np.memmap(self.file, np.uint8, "r", shape=(self.count, size, size, 3))
        return ImageStore(np.asarray(pixels), np.arange(self.count))
