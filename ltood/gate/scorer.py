"""The OOD score of a model: its parts on one scale, with an allowance for rare classes.

A class learnt from few images fits new ones less well, so it looks less familiar than it is. Adding slope/n^power to
each affinity corrects that. But it also makes unknown images near a rare class look ordinary. So a large correction
rules only at the top of the scale, where images are rejected; below that, the plain score keeps its order.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltood.config import Config
from ltood.gate.scores import SCORES, MainOutput, parts_of

ALLOWANCE = "rare-class allowance"


def rarity_slope(affinities: Tensor, rarity: Tensor, weights: Tensor) -> Tensor:
    """How fast images' affinity to their own class falls with its rarity, by least squares. The weights sum to 1."""
    centred = rarity - weights @ rarity
    return (-(weights * centred) @ (affinities - weights @ affinities) / (weights @ centred.square() + 1e-6)).clamp_min(
        0
    )


class Scorer(nn.Module):
    """Gives the parts that add up to the score, in standard deviations of held-out known images."""

    shares: Tensor
    slopes: Tensor
    means: Tensor
    spreads: Tensor
    ceiling: Tensor  # above this, the corrected score rules, if it does not everywhere
    smallest_class: Tensor  # the correction is not carried beyond the class sizes that it was measured on

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.names = parts_of(config.score)
        self.correction = SCORES[self.names[0]].correction
        for name, value in (("slopes", 0.0), ("means", 0.0), ("spreads", 1.0), ("shares", 1 / len(self.names))):
            self.register_buffer(name, torch.full((len(self.names),), value))
        self.register_buffer("ceiling", torch.zeros(()))
        self.register_buffer("smallest_class", torch.ones(()))

    def forward(self, output: MainOutput) -> Tensor:
        """One column for each of `names`, and last the allowance, which is never positive."""
        return self._parts(self.raw_scores(output))

    def raw_scores(self, output: MainOutput, final_sizes: Tensor | None = None, labels: Tensor | None = None) -> Tensor:
        """Plain and corrected x image x part.

        A fold's model has smaller classes than `final_sizes`. Given the images' `labels`, each one's own class is
        corrected for that, and no other: larger corrections elsewhere would shelter held-out images more than the
        final model shelters new ones, and the threshold would come out too low.
        """
        parts = []
        for number, name in enumerate(self.names):
            values, classes = SCORES[name].affinities(output, self.config)
            sizes = (output.index.counts if final_sizes is None else final_sizes)[classes]
            if labels is not None:
                sizes = torch.where(classes == labels[:, None], output.index.counts[classes], sizes)
            corrected = values + self.slopes[number] * self._rarity(torch.maximum(sizes.float(), self.smallest_class))
            parts.append(torch.stack([SCORES[name].reduce(values), SCORES[name].reduce(corrected)]))
        return torch.stack(parts, 2)

    def _rarity(self, class_sizes: Tensor) -> Tensor:
        return class_sizes.float() ** -self.correction.power

    def standardised(self, raw: Tensor) -> Tensor:
        return (raw - self.means) / self.spreads

    def _scaled(self, raw: Tensor) -> Tensor:
        return self.standardised(raw) * self.shares

    def _parts(self, raw: Tensor) -> Tensor:
        plain, corrected = self._scaled(raw).unbind()
        total = plain.sum(1, keepdim=True)
        score = corrected.sum(1, keepdim=True)
        if self.correction.share < 1:  # the plain score, bent to stay under the ceiling
            score = torch.maximum(score, self.ceiling - F.softplus(self.ceiling - total, beta=2))
        return torch.cat([plain, score - total], 1)

    def own_affinities(self, output: MainOutput, labels: Tensor) -> Tensor:
        """Per part, each image's affinity to its own class, or to its last candidate if the class is not one."""
        found = (SCORES[name].affinities(output, self.config) for name in self.names)
        own = [torch.where(classes == labels[:, None], values, values.amin(1, True)) for values, classes in found]
        return torch.stack([values.amax(1) for values in own], 1)

    def fit_slopes(self, own: Tensor, class_sizes: Tensor, weights: Tensor) -> None:
        slopes = rarity_slope(own, self._rarity(class_sizes), weights)
        self.slopes.copy_(self.config.size_correction * self.correction.strength * slopes)
        self.smallest_class.fill_(class_sizes.min())

    def fit_scale(self, raw: Tensor, weights: Tensor) -> Tensor:
        """Fit the scale and the ceiling to `raw_scores` of held-out images, and return their scores."""
        self.means.copy_(weights @ raw[0])
        self.spreads.copy_((weights @ (raw[0] - self.means.cpu()).square()).sqrt().clamp_min(1e-4))
        raw = raw.to(self.means.device)
        ranked, order = self._scaled(raw)[1].sum(1).cpu().sort(descending=True)
        self.ceiling.copy_(ranked[(weights[order].cumsum(0)[:-1] < self.correction.share).sum()])
        return self._parts(raw).sum(1)
