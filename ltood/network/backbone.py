"""A timm network that takes plain pixels. timm is slow to import, so it is imported only to build one."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ltood.config import Config
from ltood.errors import LtoodError, first_line, nearest
from ltood.system.device import Hardware


class Backbone(nn.Module):
    """Maps images, as bytes or as floats from 0 to 1, to one feature vector each."""

    mean: Tensor
    std: Tensor
    parts = 1  # with more, training keeps the activations of one part of a batch at a time

    def __init__(self, network: Any, normalize: bool) -> None:
        super().__init__()
        self.network = network
        source = network.pretrained_cfg if normalize else {"mean": (0.0,) * 3, "std": (1.0,) * 3}
        self.register_buffer("mean", torch.tensor(source["mean"], dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(source["std"], dtype=torch.float32).view(-1, 1, 1))

    @property
    def width(self) -> int:
        return int(getattr(self.network, "head_hidden_size", self.network.num_features))

    def maps(self, pixels: Tensor) -> Tensor:
        x = ((pixels / 255 if pixels.dtype == torch.uint8 else pixels) - self.mean) / self.std
        return self.network.forward_features(x.contiguous(memory_format=torch.channels_last))

    def pool(self, maps: Tensor) -> Tensor:
        return self.network.forward_head(maps, pre_logits=True).float()

    def forward(self, pixels: Tensor) -> Tensor:
        if self.parts == 1 or not torch.is_grad_enabled():
            return self._whole(pixels)
        # Every n-th row, so that BatchNorm sees known images and outliers in each part.
        shares = [slice(first, None, self.parts) for first in range(min(self.parts, len(pixels)))]
        features = pixels.new_empty(len(pixels), self.width, dtype=torch.float32)
        for share in shares:
            features[share] = checkpoint(self._whole, pixels[share], use_reentrant=False)
        return features

    def _whole(self, pixels: Tensor) -> Tensor:
        return self.pool(self.maps(pixels))

    def ready_for(self, device: torch.device) -> "Backbone":
        """On `device`, with the attention kernel that is fastest there."""
        for layer in self.modules():
            if hasattr(layer, "fused_attn") and not Hardware(device).fused_attention_pays:
                layer.fused_attn = False  # type: ignore[assignment]
        return self.to(device)

    def depths(self) -> dict[nn.Parameter, int]:
        """For each weight, how many blocks follow its own, as timm groups them."""
        from timm.models import group_parameters

        find = self.network.get_parameter
        groups = list(group_parameters(self.network, self.network.group_matcher()).values())
        last = len(groups) - 1 - all(find(name).ndim < 2 for name in groups[-1])  # a final norm alone is no block
        return {find(name): max(0, last - number) for number, group in enumerate(groups) for name in group}

    def tune_last(self, blocks: int | str) -> None:
        """Freeze all but the last `blocks`, and what follows those."""
        for weight, depth in self.depths().items():
            if isinstance(blocks, int) and depth >= blocks:
                weight.requires_grad_(False)


def create_backbone(config: Config, load_weights: bool = True) -> Backbone:
    """Build the configured backbone. Without `load_weights` nothing is read or downloaded."""
    import timm

    _check_name(config.backbone)
    pretrained = load_weights and config.weights != "random"
    options: dict[str, Any] = {"pretrained": pretrained, "num_classes": 0}
    from_file = pretrained and config.weights != "pretrained"
    if from_file:
        if not Path(config.weights).is_file():
            raise LtoodError(f"no such weights file: {config.weights}; give a file, 'pretrained' or 'random'")
        options["pretrained_cfg_overlay"] = {"file": config.weights, "custom_load": False}
    try:
        try:
            network = timm.create_model(config.backbone, img_size=config.image_size, **options)
        except TypeError:  # convolutional networks take any size, and no such argument
            network = timm.create_model(config.backbone, **options)
    except Exception as error:  # the hub, the file formats and timm each raise their own types
        advice = "check that it fits the backbone" if from_file else "check the network, or use --set weights=FILE"
        raise LtoodError(f"cannot load {config.backbone} ({config.weights}): {first_line(error)}; {advice}") from error
    if config.small_stem:
        _use_small_stem(network, config.backbone)
    backbone = Backbone(network, config.normalize).eval()
    if load_weights:
        _check_size(backbone, config)
    return backbone.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def patch_side(config: Config) -> int:
    """The pixels along one patch. An input should be a whole number of them."""
    return int(match[1]) if (match := re.search(r"_patch(1[46])_", config.backbone)) else 16


def _check_name(name: str) -> None:
    """Only names in timm's own registry: a saved model must not be able to name code or a file to load."""
    import timm

    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise LtoodError(f"unknown backbone '{name}'; did you mean '{nearest(architecture, timm.list_models())}'?")
    tagged = timm.list_pretrained(f"{architecture}.*")
    if tag and name not in tagged:
        raise LtoodError(f"unknown backbone '{name}'; did you mean '{nearest(name, tagged or [architecture])}'?")


def _use_small_stem(network: Any, name: str) -> None:
    """One 3x3 convolution and no pooling, so that a 32-pixel image keeps its detail."""
    if not hasattr(network, "conv1") or not hasattr(network, "maxpool"):
        raise LtoodError(f"small_stem needs a ResNet, which {name} is not; add --set small_stem=false")
    network.conv1 = nn.Conv2d(3, network.bn1.num_features, 3, padding=1, bias=False)
    network.maxpool = nn.Identity()


def _check_size(backbone: Backbone, config: Config) -> None:
    try:
        with torch.no_grad():
            backbone(torch.zeros(1, 3, config.image_size, config.image_size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise LtoodError(
            f"{config.backbone} cannot take image_size={config.image_size}: {first_line(error)}; choose another size"
        ) from error
