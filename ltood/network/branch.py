"""A branch: from the trunk's output to features and logits."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltood.config import Config
from ltood.data.store import Inputs
from ltood.network.backbone import Backbone
from ltood.system.device import Hardware

NORM_LAYERS = (nn.modules.batchnorm._BatchNorm, nn.LayerNorm, nn.GroupNorm)


class Neck(nn.Module):
    """BatchNorm and a residual MLP that starts at zero. It gives a ViT mixture BN too."""

    def __init__(self, width: int, hidden: int, noise: float) -> None:
        super().__init__()
        self.noise = noise
        self.norm = nn.BatchNorm1d(width)
        last = nn.Linear(hidden, width)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.BatchNorm1d(hidden), nn.GELU(), last)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        if self.training and self.noise:  # after the norm, so that its statistics are those of real images
            x = x + self.noise * torch.randn_like(x)
        return x + self.mlp(x)


class CosineClassifier(nn.Module):
    def __init__(self, width: int, classes: int, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.weight = nn.Parameter(F.normalize(torch.randn(classes, width)))

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.linear(F.normalize(features), F.normalize(self.weight))


class Branch(nn.Module):
    """`body` is the backbone where the branches part at the input, and nothing where they part at the neck."""

    log_prior: Tensor  # the class prior that training left in the logits, up to a constant

    def __init__(self, config: Config, width: int, classes: int, body: Backbone | None = None) -> None:
        super().__init__()
        self.width = width
        self.body = body
        self.register_buffer("log_prior", torch.zeros(classes))
        self.neck = Neck(width, config.neck_width, config.feature_noise) if config.neck_width else nn.Identity()
        self.classifier: nn.Module = (
            CosineClassifier(width, classes, config.head_scale) if config.cosine_head else nn.Linear(width, classes)
        )

    def before_neck(self, inputs: Tensor) -> Tensor:
        if self.body is not None:
            with nullcontext() if torch.compiler.is_exporting() else Hardware(inputs.device).mixed_precision():
                inputs = self.body(inputs)
        return inputs

    def features(self, inputs: Tensor) -> Tensor:
        return self.neck(self.before_neck(inputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classifier(self.features(inputs))

    def own_parameters(self) -> list[nn.Parameter]:
        """What the two branches do not share: norm layers and the classifier."""
        layers = [layer for layer in self.modules() if isinstance(layer, NORM_LAYERS)]
        return [weight for layer in (*layers, self.classifier) for weight in layer.parameters()]

    def twin(self) -> "Branch":
        """A branch with copies of the norm layers and the classifier, and this one's other weights themselves."""
        own = {id(weight) for weight in self.own_parameters()}
        return copy.deepcopy(self, {id(weight): weight for weight in self.parameters() if id(weight) not in own})

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def in_chunks(inputs: Inputs, device: torch.device) -> Iterator[Tensor]:
    """Pieces small enough for a forward pass."""
    size = min(1024, max(16, 2**20 // inputs[:1].numel()))
    return (inputs[start : start + size].to(device) for start in range(0, len(inputs), size))


@torch.no_grad()
def features_of(branch: Branch, inputs: Inputs) -> Tensor:
    return torch.cat([branch.features(chunk) for chunk in in_chunks(inputs, branch.device)])


def class_means(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    labels = labels.to(features.device)
    sums = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)
    return sums / torch.bincount(labels, minlength=classes).clamp_min(1)[:, None]
