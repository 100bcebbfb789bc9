"""Training images, decoded once. The operating system keeps a small set in memory and streams a large one from disk."""

import tempfile
from collections.abc import Iterable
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

    @classmethod
    def of(cls, images: Iterable[np.ndarray], size: int, folder: Path | None) -> "ImageStore":
        """The file has no name, so it goes away with the process however that ends."""
        with tempfile.TemporaryFile(dir=folder) as file:
            file.writelines(image.transpose(1, 2, 0).tobytes() for image in images)
            file.flush()
            pixels = np.memmap(file, np.uint8, "r").reshape(-1, size, size, 3)
        return cls(np.asarray(pixels), np.arange(len(pixels)))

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
