"""`score`: how unfamiliar an image looks. Higher always means less familiar.

A score finds an image's affinity to its nearest classes and reduces those to one number. The mean of n images lies
off its class's true centre by an amount that falls as 1/n, so a rare class looks less familiar than it is. The size
correction adds slope/n to each affinity, with the slope measured on held-out images.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltood.config import Config
from ltood.gate.index import FeatureIndex

CANDIDATE_CLASSES = 32
Affinities = tuple[Tensor, Tensor]  # values, and the class of each


class Evidence(NamedTuple):
    """The main branch's view of some images."""

    features: Tensor
    logits: Tensor
    index: FeatureIndex


def logits(seen: Evidence, config: Config) -> Affinities:
    return seen.logits, torch.arange(seen.logits.shape[1], device=seen.logits.device).expand_as(seen.logits)


def mean_cosines(seen: Evidence, config: Config) -> Affinities:
    """Cosine to the class means."""
    return seen.index.cosines("means", seen.features, CANDIDATE_CLASSES)


def whitened_cosines(seen: Evidence, config: Config) -> Affinities:
    """Cosine to the class means after whitening by the within-class covariance."""
    return seen.index.cosines("directions", seen.index.whitening(F.normalize(seen.features)), CANDIDATE_CLASSES)


def mahalanobis(seen: Evidence, config: Config) -> Affinities:
    """Minus the Mahalanobis distance to the class means. Lee et al., "A Simple Unified Framework...", NeurIPS 2018."""
    whitened = seen.index.whitening(F.normalize(seen.features))
    distances, classes = seen.index.searches["whitened"](whitened, CANDIDATE_CLASSES)
    return -distances.clamp_min(0).sqrt(), classes


def neighbour_cosines(seen: Evidence, config: Config) -> Affinities:
    """Cosine to the nearest training images. Sun et al., "OOD Detection with Deep Nearest Neighbors", ICML 2022."""
    cosines, rows = seen.index.cosines("images", seen.features, config.neighbours)
    return cosines, seen.index.labels[rows]


def best(values: Tensor) -> Tensor:
    return -values.amax(1)


def last(values: Tensor) -> Tensor:
    return -values[:, -1]


def energy(values: Tensor) -> Tensor:
    """-log Σ exp z. Liu et al., "Energy-based Out-of-distribution Detection", NeurIPS 2020."""
    return -values.logsumexp(1)


def softmax_odds(values: Tensor) -> Tensor:
    """log((1 - p)/p) for the top softmax probability p: it ranks as -p does, but does not round to a tie near 1.

    Hendrycks and Gimpel, "A Baseline for Detecting Misclassified and Out-of-Distribution Examples", ICLR 2017.
    """
    ranked = values.topk(min(values.shape[1], 256)).values
    return ranked[:, 1:].logsumexp(1) - ranked[:, 0]


class Score(NamedTuple):
    affinities: Callable[[Evidence, Config], Affinities]
    reduce: Callable[[Tensor], Tensor]
    correctable: bool = True


SCORES = {
    "energy": Score(logits, energy),
    "ncm": Score(mean_cosines, best),
    "whitened": Score(whitened_cosines, best),
    "mahalanobis": Score(mahalanobis, best),
    "knn": Score(neighbour_cosines, last, correctable=False),
    "msp": Score(logits, softmax_odds, correctable=False),
}
FUSED = ("energy", "ncm", "whitened")
FUSED_WITH_OUTLIERS = ("energy", "whitened")  # exposure pulls unknown images towards the plain class means


class Scorer(nn.Module):
    """Gives each part of the score, in standard deviations of held-out known images, scaled to sum to the score."""

    slopes: Tensor
    means: Tensor
    spreads: Tensor
    smallest_class: Tensor  # the correction is not carried beyond the class sizes that it was measured on

    def __init__(self, config: Config, exposed: bool) -> None:
        super().__init__()
        self.config = config
        fused = FUSED_WITH_OUTLIERS if exposed else FUSED
        self.names = fused if config.score == "fused" else (config.score,)
        for name, value in (("slopes", 0.0), ("means", 0.0), ("spreads", 1.0)):
            self.register_buffer(name, torch.full((len(self.names),), value))
        self.register_buffer("smallest_class", torch.ones(()))

    def forward(self, seen: Evidence) -> Tensor:
        rarity = 1 / torch.maximum(seen.index.counts.float(), self.smallest_class)
        parts = []
        for number, name in enumerate(self.names):
            values, classes = SCORES[name].affinities(seen, self.config)
            parts.append(SCORES[name].reduce(values + self.slopes[number] * rarity[classes]))
        return (torch.stack(parts, 1) - self.means) / self.spreads / len(parts)

    def own_affinities(self, seen: Evidence, labels: Tensor) -> Tensor:
        """Per part, each image's affinity to its own class, or to its last candidate if the class is not one."""
        found = (SCORES[name].affinities(seen, self.config) for name in self.names)
        own = [torch.where(classes == labels[:, None], values, values.amin(1, True)) for values, classes in found]
        return torch.stack([values.amax(1) for values in own], 1)

    def fit_slopes(self, own: Tensor, class_sizes: Tensor, weights: Tensor) -> None:
        """Weighted least squares of the own-class affinity on 1/n."""
        rarity = 1 / class_sizes - weights @ (1 / class_sizes)
        slopes = -(weights * rarity) @ (own - weights @ own) / (weights @ rarity.square() + 1e-6)
        correctable = [self.config.size_correction and SCORES[name].correctable for name in self.names]
        self.slopes.copy_(slopes.clamp_min(0) * torch.tensor(correctable))
        self.smallest_class.fill_(class_sizes.min())

    def standardise(self, parts: Tensor, weights: Tensor) -> Tensor:
        """Fit the scale to held-out `parts`, which an unscaled scorer gave, and return them on that scale."""
        raw = parts * len(self.names)
        means = weights @ raw
        spreads = (weights @ (raw - means).square()).sqrt().clamp_min(1e-4)
        self.means.copy_(means)
        self.spreads.copy_(spreads)
        return (raw - means) / spreads / len(self.names)
