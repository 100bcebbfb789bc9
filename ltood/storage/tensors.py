"""A module's tensors by name, for safetensors files."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor, nn


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers. A weight that two branches share appears once."""
    return {name: tensor.detach() for name, tensor in (*module.named_parameters(), *module.named_buffers())}


def fill(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """The inverse of `tensors_of`. Strict: no layer is left untrained without a word."""
    own = tensors_of(module)
    if {name: tensor.shape for name, tensor in own.items()} != {name: tensor.shape for name, tensor in tensors.items()}:
        raise ValueError("the saved weights do not fit the network")
    with torch.no_grad():
        for name, tensor in own.items():
            tensor.copy_(tensors[name])


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name[len(prefix) + 1 :]: tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}.")}


def to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
