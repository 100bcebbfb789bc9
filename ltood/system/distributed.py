"""Work shared between the processes of `torchrun`. With one process, all of this does nothing."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ltood.system.cores import usable_cores
from ltood.system.device import Hardware
from ltood.system.launch import one_of_several


def join(device: torch.device) -> None:
    if one_of_several() and not dist.is_initialized():
        dist.init_process_group(Hardware(device).process_backend)
        atexit.register(_leave)
        if os.environ.get("OMP_NUM_THREADS") == "1":  # torchrun's own default, which would leave one decoder each
            torch.set_num_threads(max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", size()))))


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if size() > 1 else 0


def is_writer() -> bool:
    return rank() == 0


def gather[T](value: T) -> list[T]:
    """Every process's `value`. No process passes this call before all have reached it."""
    values: list[Any] = [value] * size()
    if size() > 1:
        dist.all_gather_object(values, value)
    return values


def spread[T, R](work: Callable[[Iterable[T]], Iterator[R]], items: Iterable[T]) -> Iterator[R]:
    """Each process works on its own share of `items`, and all of them get every result, in order."""
    if size() == 1:
        yield from work(items)
        return
    mine = work(islice(items, rank(), None, size()))
    while any(shares := gather(list(islice(mine, 256)))):
        for position in range(len(shares[0])):
            yield from (share[position] for share in shares if position < len(share))


def own_share() -> slice:
    """The rows of a batch that this process puts through the backbone."""
    return slice(rank(), None, size())


def whole_batch(share: Tensor, rows: int) -> Tensor:
    """Rebuild a batch from every process's share. Each then computes the same neck, negatives and loss."""
    if size() == 1:
        return share
    mine = share.new_zeros(rows, *share.shape[1:])
    mine[own_share()] = share
    everyone = mine.detach().clone()
    dist.all_reduce(everyone)
    return mine + (everyone - mine.detach())


def sum_gradients(module: nn.Module) -> None:
    if size() > 1 and (gradients := [weight.grad for weight in module.parameters() if weight.grad is not None]):
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(flat)
        for gradient, summed in zip(gradients, flat.split([gradient.numel() for gradient in gradients])):
            gradient.copy_(summed.view(gradient.shape))


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor) -> Tensor:
        total = value.contiguous().clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return _SumOverProcesses.forward(context, gradient)


@contextmanager
def synchronised_batch_norm(backbone: nn.Module) -> Iterator[None]:
    """Make BatchNorm use the whole batch's statistics. Unlike torch's SyncBatchNorm, this also runs on CPUs."""
    layers = [layer for layer in backbone.modules() if isinstance(layer, nn.BatchNorm2d)] if size() > 1 else []
    for layer in layers:
        layer.forward = partial(_normalise_together, layer)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _normalise_together(layer: Any, maps: Tensor) -> Tensor:
    if not layer.training:
        return type(layer).forward(layer, maps)
    x = maps.float()
    sums = torch.stack([x.sum((0, 2, 3)), x.square().sum((0, 2, 3)), x.new_full(x.shape[1:2], x[:, 0].numel())])
    total, squares, count = _SumOverProcesses.apply(sums)
    mean = total / count
    variance = (squares / count - mean.square()).clamp_min(0)
    with torch.no_grad():
        layer.running_mean.lerp_(mean, layer.momentum)
        layer.running_var.lerp_(variance * count / (count - 1), layer.momentum)
    scale = layer.weight * (variance + layer.eps).rsqrt()
    normalised = (x * scale[:, None, None] + (layer.bias - mean * scale)[:, None, None]).to(maps.dtype)
    return layer.act(normalised) if hasattr(layer, "act") else normalised  # timm fuses an activation into some
