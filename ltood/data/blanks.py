"""Blank frames: a lens cap, a failed flash, an empty tray. Features alone do not always set them apart."""

from collections import Counter
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

BLANK = "a blank frame"  # the note on one
CELLS, MOST_CONTRAST = 16, 4  # averaging over cells removes a sensor's noise, and keeps a small object
CLASS_SHARE = 0.2


def is_blank(pixels: Tensor) -> Tensor:
    """For image x channel x height x width, in bytes."""
    cells = F.avg_pool2d(pixels.float(), max(1, pixels.shape[-1] // CELLS)).flatten(2)
    return (cells.amax(2) - cells.amin(2)).amax(1) <= MOST_CONTRAST


def has_blank_class(labels: Sequence[str], blank: Sequence[bool]) -> bool:
    sizes, blanks = Counter(labels), Counter(label for label, flag in zip(labels, blank) if flag)
    return any(count >= max(min(2, sizes[label]), CLASS_SHARE * sizes[label]) for label, count in blanks.items())
