"""The index: main-branch features of the training images, and their class means."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltood.gate.search import FaissSearch
from ltood.model.branch import class_means

SHRINKAGE = 0.4


class Whitening(nn.Module):
    """Makes the spread within classes equal in every direction, about the centre of the class means."""

    centre: Tensor
    matrix: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("matrix", torch.eye(width))

    def fit(self, features: Tensor, labels: Tensor, means: Tensor, shrinkage: float = SHRINKAGE) -> None:
        """The covariance is shrunk towards a sphere, and more so when there are fewer images than dimensions."""
        offsets = features - means[labels.to(features.device)]
        variances, directions = torch.linalg.eigh((offsets.T @ offsets).double() / len(offsets))
        width, freedom = len(variances), len(features) - len(means)
        shrinkage = max(shrinkage, 1 - freedom / width)
        variances = variances.lerp(variances.mean(), shrinkage).clamp_min(1e-6 * features.square().mean() + 1e-12)
        self.centre.copy_(means.mean(0))
        self.matrix.copy_(directions * variances.rsqrt() @ directions.T)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.centre) @ self.matrix


class FeatureIndex(nn.Module):
    """Its searches, each over features of length 1:

    `images`: every training image. `means`: class means, of length 1. `centred`: class means of the centred features,
    for the nearest-class-mean classifier. `whitened`: whitened class means. `directions`: those, of length 1.
    """

    labels: Tensor
    counts: Tensor
    centre: Tensor
    cohesion: Tensor  # per class, the mean cosine between two of its images; NaN for a single image

    def __init__(self, width: int, labels: Tensor) -> None:
        super().__init__()
        self.register_buffer("labels", labels.clone())
        self.register_buffer("counts", torch.bincount(labels))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("cohesion", torch.zeros(len(self.counts)))
        self.whitening = Whitening(width)
        self.searches = nn.ModuleDict()

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, with_images: bool = True) -> "FeatureIndex":
        index = cls(features.shape[1], labels).to(features.device)
        classes, units = len(index.counts), F.normalize(features)
        means = class_means(units, labels, classes)
        index.whitening.fit(units, labels, means)
        index.centre.copy_(features.mean(0))
        cohesion = (index.counts * means.square().sum(1) - 1) / (index.counts - 1)
        index.cohesion.copy_(cohesion.masked_fill(index.counts == 1, torch.nan))
        vectors = {
            "means": F.normalize(means),
            "centred": class_means(F.normalize(features - index.centre), labels, classes),
            "whitened": index.whitening(means),
            "directions": F.normalize(index.whitening(means)),
            **({"images": units} if with_images else {}),
        }
        index.searches.update({name: FaissSearch.of(points) for name, points in vectors.items()})
        return index

    def search(self, name: str) -> FaissSearch:
        return cast(FaissSearch, self.searches[name])

    def cosines(self, search: str, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Cosine similarities and rows of the k nearest, in a search whose vectors have length 1."""
        distances, rows = self.searches[search](F.normalize(queries), k)
        return 1 - distances / 2, rows
