"""The index: main-branch features of the training images, and their class means."""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltood.gate.plda import Plda
from ltood.gate.search import FaissSearch
from ltood.gate.whitening import TrunkSpace, Whitening
from ltood.network.branch import class_means


class FeatureIndex(nn.Module):
    """Its searches, each over features of length 1:

    `images`: every training image. `means`: class means, of length 1. `centred`: class means of the centred features,
    for the nearest-class-mean classifier. `whitened`: whitened class means. `directions`: those, of length 1.
    `trunk` and `bearings`: the last two again, in `TrunkSpace`.
    """

    labels: Tensor
    counts: Tensor
    centre: Tensor
    cohesion: Tensor  # per class, the mean cosine between two of its images; NaN for a single image

    def __init__(self, width: int, labels: Tensor, scores: Sequence[str] = ()) -> None:
        super().__init__()
        self.register_buffer("labels", labels.clone())
        self.register_buffer("counts", torch.bincount(labels))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("cohesion", torch.zeros(len(self.counts)))
        self.whitening = Whitening(width)
        self.plda = nn.ModuleList(Plda(width, len(self.counts)) for _ in range(2 * ("plda" in scores)))
        self.trunk_space = TrunkSpace(width) if {"angle", "distance"} & set(scores) else None
        self.searches = nn.ModuleDict()

    @classmethod
    def of(
        cls,
        features: Tensor,
        labels: Tensor,
        with_images: bool = True,
        scores: Sequence[str] = (),
        before_neck: Tensor | None = None,
        final_counts: Tensor | None = None,
    ) -> "FeatureIndex":
        """Some `scores` also need the features before the neck, and the final model's class sizes."""
        index = cls(features.shape[1], labels, scores).to(features.device)
        before_neck = features if before_neck is None else before_neck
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
        if index.trunk_space is not None:
            centres = index.trunk_space.fit(before_neck, index.labels)
            vectors |= {"trunk": centres, "bearings": F.normalize(centres)}
        index.searches.update({name: FaissSearch.of(points) for name, points in vectors.items()})
        sizes = index.counts if final_counts is None else final_counts
        for number, points in zip(range(len(index.plda)), (features, before_neck)):
            index.plda[number] = Plda.of(F.normalize(points), index.labels, sizes)
        return index

    def search(self, name: str) -> FaissSearch:
        return cast(FaissSearch, self.searches[name])

    def cosines(self, search: str, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Cosine similarities and rows of the k nearest, in a search whose vectors have length 1."""
        distances, rows = self.searches[search](F.normalize(queries), k)
        return 1 - distances / 2, rows
