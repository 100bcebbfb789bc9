"""Fitting a training step into a small GPU."""

import math

import torch
from torch import Tensor, nn

from ltood import events
from ltood.network.backbone import Backbone
from ltood.system import distributed
from ltood.system.device import Hardware
from ltood.training.batches import Batches

SAFE_SHARE = 0.7  # of the free memory; the rest is for the backward pass's own tensors, and for gaps between blocks
COPIES = 3  # of each trained weight: its gradient, and the optimiser's two moments


def parts_that_fit(backbone: Backbone, batches: Batches, trained: list[nn.Parameter]) -> int:
    """Into how many parts the backbone must split a batch. The loss still sees the whole batch."""
    hardware = Hardware(backbone.mean.device)
    if math.isinf(free := hardware.free_memory):
        return 1
    backbone.parts, pixels = 1, batches[0]["inputs"]
    image = pixels[:1].to(hardware.device)
    per_image = (_bytes_kept(backbone, image.repeat(4, 1, 1, 1)) - _bytes_kept(backbone, image.repeat(2, 1, 1, 1))) / 2
    room = SAFE_SHARE * (free - COPIES * sum(weight.nbytes for weight in trained))
    needed = math.ceil(len(pixels) * per_image / max(room, 1))
    parts = max(distributed.gather(max(1, min(needed, len(pixels) // 2))))
    if parts > 1:
        events.note(f"To fit the GPU's memory, each batch runs in {parts} parts.")
    return parts


def _bytes_kept(backbone: Backbone, pixels: Tensor) -> int:
    """For the backward pass."""
    kept: dict[int, Tensor] = {}

    def count(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    with (
        torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing),
        Hardware(pixels.device).mixed_precision(tuning=True),
    ):
        backbone.eval()(pixels)
    return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())
