"""Random crops and colour changes of a whole batch at once, on its device.

The result is a function of the pixels and of `DRAWS` uniform numbers per image, which are drawn beforehand. So a step
has fixed shapes and no random state, and the same batch gives the same pixels on any number of processes.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ltood.config import Config
from ltood.system.device import Hardware

DRAWS = 16
JITTER_CHANCE = 0.8


def augmented(pixels: Tensor, draws: Tensor, config: Config) -> Tensor:
    """Bytes in, floats from 0 to 1 out."""
    with Hardware(pixels.device).mixed_precision(False):
        images = _moved(pixels / 255, draws, config)
        per_image = draws[:, :, None, None, None].unbind(1)
        if config.brightness:
            images = (images * (1 + (2 * per_image[15] - 1) * config.brightness)).clamp(0, 1)
        if config.jitter:
            images = torch.where(per_image[5] < JITTER_CHANCE, _jitter(images, per_image[6:10], config.jitter), images)
        if config.greyscale:
            images = torch.where(per_image[10] < config.greyscale, _grey(images), images)
        if config.cutout:
            images = images.masked_fill(box_mask(draws[:, 11:13], config.cutout, images.shape[-1]), 0.5)
        return images


def box_mask(centres: Tensor, side: Tensor | float, size: int) -> Tensor:
    """Per image, a square around its centre, cut off at the edges. Both are shares of the image's side."""
    positions = (torch.arange(size, device=centres.device) + 0.5) / size
    inside = (positions - centres[:, :, None]).abs() < side / 2
    return (inside[:, 0, :, None] & inside[:, 1, None, :])[:, None]


def _moved(images: Tensor, draws: Tensor, config: Config) -> Tensor:
    size, place = images.shape[-1], draws[:, :2]
    extent, offset = torch.ones_like(place), torch.zeros_like(place)
    if config.crop == "shift":  # whole pixels, up to an eighth of the side
        reach = max(1, size // 8)
        offset = ((place * (2 * reach + 1)).floor() - reach) * 2 / size
    elif config.crop == "zoom":
        area = config.min_crop + (1 - config.min_crop) * draws[:, 2]
        aspect = ((2 * draws[:, 3] - 1) * math.log(4 / 3)).exp()
        extent = torch.stack([area * aspect, area / aspect], 1).sqrt().clamp_max(1)
        offset = (2 * place - 1) * (1 - extent)
    if config.flip:
        extent = torch.stack([torch.where(draws[:, 4] < 0.5, -extent[:, 0], extent[:, 0]), extent[:, 1]], 1)
    centres = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    x, y = (offset[:, :, None] + extent[:, :, None] * centres).unbind(1)
    x, y = torch.broadcast_tensors(x[:, None, :], y[:, :, None])
    if config.turn or config.tilt:
        angle = config.turn * (4 * draws[:, 13]).floor() * 90 + (2 * draws[:, 14] - 1) * config.tilt
        cosine, sine = angle.deg2rad().cos()[:, None, None], angle.deg2rad().sin()[:, None, None]
        x, y = cosine * x - sine * y, sine * x + cosine * y
    grid = torch.stack([x, y], -1)
    if config.crop == "zoom":
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return F.grid_sample(images, grid, mode="nearest", align_corners=False)


def _grey(images: Tensor) -> Tensor:
    return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def _jitter(images: Tensor, draws: tuple[Tensor, ...], strength: float) -> Tensor:
    brightness, contrast, saturation, hue = ((2 * draw - 1) * strength for draw in draws)
    images = (images * (1 + brightness)).clamp(0, 1)
    images = images.lerp(_grey(images).mean((2, 3), keepdim=True), -contrast).clamp(0, 1)
    images = images.lerp(_grey(images), -saturation).clamp(0, 1)
    # Hue turns about the grey axis, by a quarter of the strength in full turns.
    angle, axis = hue * math.pi / 2, images.mean(1, keepdim=True)
    across = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)
    return (axis + (images - axis) * angle.cos() + across * angle.sin()).clamp(0, 1)
