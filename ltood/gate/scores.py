"""`score`: how unfamiliar an image looks. Higher always means less familiar.

A score finds an image's affinity to its nearest classes, and reduces those to one number.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ltood.config import Config
from ltood.gate.index import FeatureIndex

CANDIDATE_CLASSES = 32
PLDA_CANDIDATES = 8  # these are summed over, and far classes would only add noise
Affinities = tuple[Tensor, Tensor]  # values, and the class of each


class MainOutput(NamedTuple):
    """The main branch's view of some images."""

    features: Tensor
    logits: Tensor
    index: FeatureIndex
    before_neck: Tensor | None = None


def logits(output: MainOutput, config: Config) -> Affinities:
    return output.logits, torch.arange(output.logits.shape[1], device=output.logits.device).expand_as(output.logits)


def mean_cosines(output: MainOutput, config: Config) -> Affinities:
    """Cosine to the class means."""
    return output.index.cosines("means", output.features, CANDIDATE_CLASSES)


def whitened_cosines(output: MainOutput, config: Config) -> Affinities:
    """Cosine to the class means after whitening by the within-class covariance."""
    return output.index.cosines("directions", output.index.whitening(F.normalize(output.features)), CANDIDATE_CLASSES)


def likelihood_ratios(output: MainOutput, config: Config) -> Affinities:
    """For the nearest whitened class means, the log ratio of an image's likelihood there to that in a new class.

    It is the mean of the ratios after the neck and before it, where neither labels nor outliers have bent the space.
    """
    assert output.before_neck is not None
    classes = whitened_cosines(output, config)[1][:, :PLDA_CANDIDATES]
    after, before = output.index.plda
    return (
        after(F.normalize(output.features), classes) + before(F.normalize(output.before_neck), classes)
    ) / 2, classes


def mahalanobis(output: MainOutput, config: Config) -> Affinities:
    """Minus the Mahalanobis distance to the class means. Lee et al., "A Simple Unified Framework...", NeurIPS 2018."""
    whitened = output.index.whitening(F.normalize(output.features))
    distances, classes = output.index.searches["whitened"](whitened, CANDIDATE_CLASSES)
    return -distances.clamp_min(0).sqrt(), classes


def trunk_angles(output: MainOutput, config: Config) -> Affinities:
    """As `whitened_cosines`, but before the neck. It catches what lies between the classes."""
    assert output.index.trunk_space is not None
    return output.index.cosines("bearings", output.index.trunk_space(output.before_neck), CANDIDATE_CLASSES)


def trunk_distances(output: MainOutput, config: Config) -> Affinities:
    """As `mahalanobis`, but before the neck. It catches what is unlike everything."""
    assert output.index.trunk_space is not None
    distances, classes = output.index.searches["trunk"](output.index.trunk_space(output.before_neck), CANDIDATE_CLASSES)
    return -distances.clamp_min(0).sqrt(), classes


def neighbour_cosines(output: MainOutput, config: Config) -> Affinities:
    """Cosine to the nearest training images. Sun et al., "OOD Detection with Deep Nearest Neighbors", ICML 2022."""
    cosines, rows = output.index.cosines("images", output.features, config.neighbours)
    return cosines, output.index.labels[rows]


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


class Correction(NamedTuple):
    """How a score allows for a class's size n. The defaults suit a score that knows nothing of it."""

    power: float = 1.0  # a mean of n images is off its class's centre by an amount that falls as 1/n
    strength: float = 1.25  # times the fitted slope; rare classes also spread wider, so equal means are not enough
    share: float = 0.12  # of known images, from the top, for which the corrected score rules


class Score(NamedTuple):
    affinities: Callable[[MainOutput, Config], Affinities]
    reduce: Callable[[Tensor], Tensor]
    correction: Correction = Correction()


SCORES = {
    "plda": Score(likelihood_ratios, energy, Correction(power=0.5, strength=0.75, share=1)),
    "energy": Score(logits, energy),
    "ncm": Score(mean_cosines, best),
    "whitened": Score(whitened_cosines, best),
    "mahalanobis": Score(mahalanobis, best),
    "angle": Score(trunk_angles, best),
    "distance": Score(trunk_distances, best),
    "knn": Score(neighbour_cosines, last, Correction(strength=0)),
    "msp": Score(logits, softmax_odds, Correction(strength=0)),
}
MIXES = {
    "fused": ("energy", "whitened"),  # unlike plain distances, both hold up under outlier exposure
    "blend": ("plda", "angle", "distance"),
}
# The shares that `blend` chooses among. None is an angle alone, which junk can pass by chance.
BLENDS = ((1 / 3, 1 / 3, 1 / 3), (1, 0, 0), (1 / 2, 1 / 2, 0), (0, 1 / 2, 1 / 2), (1 / 4, 3 / 4, 0))


def parts_of(score: str) -> tuple[str, ...]:
    return MIXES.get(score, (score,))
