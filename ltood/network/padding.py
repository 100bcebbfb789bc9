"""Fewer tokens for the padding of a square. A 4:3 photo is a quarter padding.

Padding patches differ only in position, so a few that are spread evenly can stand for all, if attention counts each as
often as those it replaces. Dropping them all, or averaging them, moves the features three to five times as far.
"""

import torch
from torch import Tensor

KEPT_ONE_IN = 5


def patch_weights(pixels: Tensor, patch: int) -> Tensor:
    """For one image, how many patches each stands for. Padding is a whole line of patches of the corner's colour."""
    count = pixels.shape[-1] // patch
    differs = (pixels != pixels[:, :1, :1])[:, : count * patch, : count * patch].view(torch.uint8).amax(0)
    rows, columns = (differs.amax(across).view(count, patch).amax(1) == 0 for across in (1, 0))
    padding, places = rows[:, None] | columns, torch.arange(count)
    kept = padding & ((2 * places[:, None] + places) % KEPT_ONE_IN == 0)
    if not kept.any():
        return torch.ones(count**2)
    return (~padding + kept * (padding.sum() / kept.sum())).flatten()
