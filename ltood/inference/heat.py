"""Where in an image a label came from.

A place's heat is the gradient of the label's logit, times how far the place's activations are from the picture's mean,
at the backbone's last layers. On a convolutional network with a linear head, this is a class activation map (Zhou et
al., 2016) less its mean.
"""

import copy
import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ltood.data.images import Source, read_image
from ltood.data.resizing import to_square
from ltood.inference.recognizer import Recognizer

LAST_BLOCKS = 4  # of a transformer, whose class token gathers its evidence over several
SMOOTHED_FROM = 10  # places per side
LONGER_SIDE = 224
# The overlay's red, green, blue and opacity, from no heat to the peak: it dims what did not count.
PALETTE = np.array([[10, 10, 40, 150], [120, 30, 130, 110], [240, 80, 40, 110], [255, 230, 70, 130]])


class HeatMaps:
    """One model's heat maps, for one thread at a time. An ensemble's first member draws them."""

    def __init__(self, model: Recognizer) -> None:
        self.model, self.predictor = model, model.predictors[0]
        self.main = self.predictor.branches.main
        # A copy, since hooks go on it while other threads may be scoring.
        self.backbone: Any = copy.deepcopy(self.main.body) or self.predictor.trunk.module()
        self.backbone.eval().requires_grad_(False)

    def of(self, image: Source, label: str | None = None) -> np.ndarray:
        """Heat from 0 to 1, in the picture's proportions. With no `label`, that of the likeliest class."""
        config = self.predictor.config
        picture = read_image(image, config.image_size, self.predictor.trunk.decoding).image
        square = torch.tensor(to_square(picture, config.image_size, config.resize), device=self.model.device)
        grid = self._evidence(square.permute(2, 0, 1)[None] / 255, label)[None, None]
        if grid.shape[-1] >= SMOOTHED_FROM:
            grid = F.avg_pool2d(F.avg_pool2d(F.pad(grid, (1, 1, 1, 1), "replicate"), 2, 1), 2, 1)
        width, height = (max(1, round(side * LONGER_SIDE / max(picture.size))) for side in picture.size)
        size = (LONGER_SIDE, LONGER_SIDE) if config.resize == "pad" else (height, width)
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        heat = F.interpolate(grid, size, mode="bicubic")[0, 0, top : top + height, left : left + width].clamp_min(0)
        return (heat / heat.max().clamp_min(1e-30)).cpu().numpy()

    @torch.enable_grad()
    def _evidence(self, pixels: Tensor, label: str | None) -> Tensor:
        layers: list[Tensor] = []
        with ExitStack() as hooks:
            for block in list(getattr(self.backbone.network, "blocks", ()))[-LAST_BLOCKS:]:
                if hasattr(block, "attn") and hasattr(block, "norm1"):
                    hooks.enter_context(block.norm1.register_forward_hook(lambda _, __, tokens: layers.append(tokens)))
            last = self.backbone.maps(pixels.requires_grad_())
        layers = [layer for layer in layers if layer.shape == last.shape] + [last]
        logits = self.main.classifier(self.main.neck(self.backbone.pool(last)))[0]
        chosen = logits.max() if label is None else logits[self.model.classes.index(label)]
        gradients = torch.autograd.grad(chosen - logits.mean(), layers, materialize_grads=True)
        heats = [
            (self._places(gradient) * (places - places.mean((0, 1)))).sum(2).clamp_min(0)
            for gradient, places in zip(gradients, map(self._places, layers))
        ]
        return torch.stack(heats).sum(0).detach()

    def _places(self, layer: Tensor) -> Tensor:
        """One image's activations as height x width x channels, whichever way the network lays them out."""
        network, values = self.backbone.network, layer[0]
        if values.ndim == 3:
            return values.permute(1, 2, 0) if len(values) == network.num_features else values
        side = math.isqrt(len(values) - getattr(network, "num_prefix_tokens", 0))
        return values[-side * side :].unflatten(0, (side, side))


def overlay(heat: np.ndarray) -> Image.Image:
    """A translucent picture to stretch over the image."""
    stops = np.linspace(0, 1, len(PALETTE))
    return Image.fromarray(np.dstack([np.interp(heat, stops, channel) for channel in PALETTE.T]).astype(np.uint8))
