"""Inference for plain vision transformers, straight from their weights.

It computes what timm does, with less work: constant scales are folded into the matrices, the last block runs for the
class token alone, and each step uses the kernel that is fastest on the device. It also spares the import of timm.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltood.network.backbone import Backbone
from ltood.network.linear import Layer, linear
from ltood.network.padding import patch_weights
from ltood.system.device import Hardware


class VitShape(NamedTuple):
    depth: int
    heads: int
    epsilon: float


def plain_vit_shape(backbone: Backbone, image_size: int) -> VitShape | None:
    """The backbone's shape if `LeanVit` gives the same output as it does, checked by running both on the CPU."""
    from timm.models.vision_transformer import VisionTransformer

    network = backbone.network
    if type(network) is not VisionTransformer or not isinstance(network.norm, nn.LayerNorm):
        return None
    device = torch.device("cpu")
    noise = torch.Generator().manual_seed(0)
    probe = torch.randint(256, (1, 3, image_size, image_size), generator=noise, dtype=torch.uint8)
    try:
        shape = VitShape(len(network.blocks), network.blocks[0].attn.num_heads, network.norm.eps)
        with torch.no_grad():
            ours, theirs = LeanVit(backbone.state_dict(), shape, device, torch.float32)(probe), backbone.eval()(probe)
        return shape if (ours - theirs).norm() < 1e-3 * theirs.norm() else None
    except (AttributeError, KeyError, RuntimeError):  # a variant with other layers
        return None


class LeanVit:
    """`dtype` is that of the blocks' matrices: fp32, bf16 or int8. `skips_padding` needs a batch of one."""

    def __init__(
        self,
        state: Mapping[str, Tensor],
        shape: VitShape,
        device: torch.device,
        dtype: torch.dtype,
        skips_padding: bool = False,
    ) -> None:
        self.shape, self.skips_padding = shape, skips_padding
        self.weights = {name.removeprefix("network."): weight.to(device) for name, weight in state.items()}
        kernel = self.weights["patch_embed.proj.weight"]
        self.patch = kernel.shape[-1]
        self.project = linear(kernel.flatten(1), self.weights["patch_embed.proj.bias"], torch.float32)
        first = torch.float32 if dtype == torch.int8 else dtype  # the first block is by far the most sensitive
        self.blocks = [self._block(f"blocks.{number}.", dtype if number else first) for number in range(shape.depth)]
        self.fused_attention = Hardware(device).fused_attention_pays

    def _block(self, prefix: str, dtype: torch.dtype) -> tuple[Layer, Layer, Layer, Layer]:
        def pair(name: str) -> tuple[Tensor, Tensor]:
            return self.weights[f"{prefix}{name}.weight"], self.weights[f"{prefix}{name}.bias"]

        def after_norm(norm: str, name: str, scale: Tensor) -> Layer:
            (gain, shift), (weight, bias) = pair(norm), pair(name)
            return linear(weight * gain * scale[:, None], (bias + weight @ shift) * scale, dtype)

        def before_scale(name: str, layer_scale: str) -> Layer:
            weight, bias = pair(name)
            scale = self.weights.get(f"{prefix}{layer_scale}.gamma", torch.ones_like(bias))
            return linear(weight * scale[:, None], bias * scale, dtype)

        query_scale = torch.ones_like(pair("attn.qkv")[1])
        width = len(query_scale) // 3
        query_scale[:width] = (width // self.shape.heads) ** -0.5
        return (
            after_norm("norm1", "attn.qkv", query_scale),
            before_scale("attn.proj", "ls1"),
            after_norm("norm2", "mlp.fc1", query_scale.new_ones(1)),
            before_scale("mlp.fc2", "ls2"),
        )

    def __call__(self, pixels: Tensor) -> Tensor:
        x, bias = self._tokens(pixels), None
        if self.skips_padding:
            x, bias = self._thinned(x, pixels)
        for number, (to_qkv, merge, widen, narrow) in enumerate(self.blocks, 1):
            query, key, value = to_qkv(self._norm(x)).unflatten(-1, (3, self.shape.heads, -1)).permute(2, 0, 3, 1, 4)
            if number == self.shape.depth:
                x, query = x[:, :1].contiguous(), query[:, :, :1]
            mixed = self._attend(query, key, value, bias)
            x += merge(mixed.transpose(1, 2).flatten(2))
            x += narrow(F.gelu(widen(self._norm(x))))
        return self._norm(x[:, 0]) * self.weights["norm.weight"] + self.weights["norm.bias"]

    def _thinned(self, tokens: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """One image's tokens that count, and what to add to the attention that each gets."""
        (image,) = pixels
        weights = patch_weights(image, self.patch)
        if weights.all():
            return tokens, None
        weights = F.pad(weights, (tokens.shape[1] - len(weights), 0), value=1)
        return tokens[:, weights > 0], weights[weights > 0].log()[None]

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        if self.fused_attention:
            return F.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
        logits = query @ key.mT
        return (logits if bias is None else logits.add_(bias)).softmax(-1) @ value

    def _tokens(self, pixels: Tensor) -> Tensor:
        side = pixels.shape[-1] // self.patch * self.patch
        x = (pixels[..., :side, :side] / 255 - self.weights["mean"]) / self.weights["std"]
        x = x.unflatten(3, (-1, self.patch)).unflatten(2, (-1, self.patch)).permute(0, 2, 4, 1, 3, 5)
        patches = self.project(x.flatten(3).flatten(1, 2))
        leading = [self.weights[name] for name in ("cls_token", "reg_token") if name in self.weights]
        tokens = torch.cat([*(token.expand(len(x), -1, -1) for token in leading), patches], 1)
        positions = self.weights["pos_embed"]
        tokens[:, -positions.shape[1] :] += positions  # some models give the leading tokens no position
        return tokens

    def _norm(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], eps=self.shape.epsilon)
