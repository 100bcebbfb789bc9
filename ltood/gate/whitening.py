"""Whitening by the pooled within-class covariance."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltood.network.branch import class_means

SHRINKAGE = 0.4


class Whitening(nn.Module):
    """Makes the spread within classes equal in every direction, about the centre of the class means."""

    centre: Tensor
    matrix: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("matrix", torch.eye(width))

    def fit(
        self, features: Tensor, labels: Tensor, means: Tensor, shrinkage: float = SHRINKAGE, gains: Tensor | None = None
    ) -> None:
        """The covariance is shrunk towards a sphere, and more so when there are fewer images than dimensions.

        `gains` multiplies each class's part in it.
        """
        labels = labels.to(features.device)
        offsets = features - means[labels]
        if gains is not None:
            offsets *= gains.sqrt()[labels, None]
        variances, directions = torch.linalg.eigh((offsets.T @ offsets).double() / len(offsets))
        width, freedom = len(variances), len(features) - len(means)
        shrinkage = max(shrinkage, 1 - freedom / width)
        variances = variances.lerp(variances.mean(), shrinkage).clamp_min(1e-6 * features.square().mean() + 1e-12)
        self.centre.copy_(means.mean(0))
        self.matrix.copy_(directions * variances.rsqrt() @ directions.T)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.centre) @ self.matrix


class TrunkSpace(nn.Module):
    """The trunk's features, standardised, at length 1, and whitened with rare classes counting for more."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.whitening = Whitening(width)

    def fit(self, features: Tensor, labels: Tensor) -> Tensor:
        """Returns the class means in this space."""
        self.mean.copy_(features.mean(0))
        self.spread.copy_(features.std(0).clamp_min(1e-6))
        units, counts = self._units(features), labels.bincount()
        means, gains = class_means(units, labels, len(counts)), counts.rsqrt()
        self.whitening.fit(units, labels, means, 0.5, gains / gains[labels].mean())
        return self.whitening(means)

    def forward(self, features: Tensor) -> Tensor:
        return self.whitening(self._units(features))

    def _units(self, features: Tensor) -> Tensor:
        return F.normalize((features - self.mean) / self.spread)
