"""How much likelier an image is under a known class than under a new one.

The model is that of Ioffe, "Probabilistic Linear Discriminant Analysis", ECCV 2006. In its axes, images scatter about
their class's centre with variance 1, and centres scatter about 0 with variance b. After n images with mean m, a class's
next image has mean g m and variance 1 + g/n, where g = n b/(n b + 1). A new class's has mean 0 and variance 1 + b.
So a rare class is judged more loosely, by as much as its centre is uncertain.
"""

import torch
from torch import Tensor, nn

from ltood.gate.whitening import Whitening
from ltood.network.branch import class_means

WITHIN_SHRINKAGE = 0.6
BETWEEN_SHRINKAGE = 0.8  # new classes also differ in directions that the known ones do not span
BALANCE = 0.75  # an image weighs n^-BALANCE in the covariance, so that large classes do not decide it alone
SOFTNESS = 0.75  # dimensions are not independent, so log ratios are divided by this times the root of their number


class Plda(nn.Module):
    between: Tensor
    means: Tensor
    counts: Tensor
    offsets: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.axes = Whitening(width)
        self.register_buffer("between", torch.ones(width))
        self.register_buffer("means", torch.zeros(classes, width))
        self.register_buffer("counts", torch.ones(classes))
        self.register_buffer("offsets", torch.zeros(classes))

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, final_counts: Tensor) -> "Plda":
        """A fold's model has smaller classes than `final_counts`. Its residuals are standardised for that, so
        only the constant that normalises each density differs. With the final model's, it scores as that does.
        """
        model = cls(features.shape[1], len(final_counts)).to(features.device)
        counts, means = model.counts.copy_(torch.bincount(labels)), class_means(features, labels, len(final_counts))
        weights = counts**-BALANCE
        gains = weights * len(labels) / (weights @ (counts - 1)).clamp_min(1e-6)
        model.axes.fit(features, labels, means, WITHIN_SHRINKAGE, gains)
        centres = model.axes(means).double()
        between, directions = torch.linalg.eigh(centres.T @ centres / len(centres))
        model.axes.matrix.copy_(model.axes.matrix @ directions.float())
        model.between.copy_(between.lerp(between.mean(), BETWEEN_SHRINKAGE))
        model.means.copy_(model.axes(means))
        model.offsets.copy_((model.between.log1p() - model._doubt(final_counts.to(counts)).log1p()).sum(1))
        return model

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        """Softened log likelihood ratios, for some candidate classes of each image."""
        points, counts = self.axes(features)[:, None], self.counts[classes]
        doubt = self._doubt(counts)
        as_known = (points - counts[..., None] * doubt * self.means[classes]).square() / (1 + doubt)
        as_new = points.square() / (1 + self.between)
        return ((as_new - as_known).sum(2) + self.offsets[classes]) / (2 * SOFTNESS * len(self.between) ** 0.5)

    def _doubt(self, counts: Tensor) -> Tensor:
        """g/n: the variance of a class's centre, in each axis."""
        return self.between / (counts[..., None] * self.between + 1)
