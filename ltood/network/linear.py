"""Linear layers for inference, each on the kernel that is fastest for its number format.

Two of the kernels are private to torch, so any release may change them. Each is used only if it `works`.
"""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ltood.system.device import Hardware

Layer = Callable[[Tensor], Tensor]
# Weights run from -LEVELS to LEVELS and inputs from 0 to twice that. AVX2 adds two such products in 16 bits.
LEVELS = 90


def linear(weight: Tensor, bias: Tensor, dtype: torch.dtype) -> Layer:
    if dtype == torch.int8:
        return Int8Linear(weight, bias)
    weight, bias = weight.to(dtype).contiguous(), bias.to(dtype)
    if dtype == torch.float32 and Hardware(weight.device).x86 and works(onednn_linear):
        return onednn_linear(weight, bias)
    return lambda x: F.linear(x.to(dtype), weight, bias)


@cache
def works(kernel: Callable[[Tensor, Tensor], Layer]) -> bool:
    """Whether it runs on this CPU with this torch, and agrees with the public operator."""
    noise = torch.Generator().manual_seed(0)
    x, weight, bias = (torch.randn(shape, generator=noise) for shape in ((2, 9, 64), (32, 64), (32,)))
    expected = F.linear(x, weight, bias)
    try:
        return bool((kernel(weight, bias)(x) - expected).norm() < 0.03 * expected.norm())
    except Exception:  # a private operator promises nothing about how it fails
        return False


def onednn_linear(weight: Tensor, bias: Tensor) -> Layer:
    """In fp32, where torch would use MKL, which is up to twice as slow on AMD processors."""
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class Int8Linear:
    """For image x token x channel, on an x86 CPU. Each token has its own scale, so no image affects another.

    Rounding errors mostly cancel as attention averages the patches. Those in the class token, and in what all tokens
    share, do not. So these two go through the exact weights, and int8 handles each patch's offset from the mean.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.exact, self.bias = weight.T.contiguous(), bias
        self.gains = weight.norm(dim=0).clamp_min(1e-6).sqrt()  # half of each column's scale moves to the inputs
        weight = weight / self.gains
        self.steps = weight.abs().amax(1).clamp_min(1e-12) / LEVELS
        self.packed = torch.ops.onednn.qlinear_prepack((weight / self.steps[:, None]).round().to(torch.int8), None)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[1] == 1:
            return x @ self.exact + self.bias
        mean = x.mean(1, keepdim=True)
        first, shared = (torch.cat([x[:, :1], mean], 1) @ self.exact + self.bias).split(1, 1)
        offsets = (x - mean).mul_(self.gains)
        steps = torch.maximum(offsets.amax(2, True), -offsets.amin(2, True)).clamp_min(1e-12) / LEVELS
        # Through signed bytes, which wrap around: converting floats to unsigned ones is several times slower.
        codes = offsets.mul_(1 / steps).round_().to(torch.int8).view(torch.uint8).add_(LEVELS)
        y = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, LEVELS, self.packed, self.steps, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul(shared, y, steps, out=y)
        y[:, :1] = first
        return y
