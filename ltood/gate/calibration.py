"""What held-out known images say: p-values, the threshold and label sets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltood import events
from ltood.gate.rates import check_share

IMAGES_PER_CLASS = 4  # a class with this many held-out images speaks for itself
MAX_POOLED_WEIGHT = 0.01


def class_balanced_weights(labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Weights for held-out images that sum to 1 and make every class count the same.

    A class with too few of them, or none, shares a pool with the classes nearest in size. A pool grows until no
    single image weighs enough to set the threshold alone.
    """
    held = np.bincount(labels, minlength=len(counts))
    pools, pool, members, filled = np.zeros(len(counts), np.int64), 0, 0, 0
    for label in np.argsort(counts, kind="stable"):
        pools[label] = pool
        members, filled = members + 1, filled + held[label]
        if filled >= members * min(IMAGES_PER_CLASS, 1 / (MAX_POOLED_WEIGHT * len(counts))):
            pool, members, filled = pool + 1, 0, 0
    pools = pools.clip(max=max(0, pool - 1))  # an unfilled last pool joins the one before
    return (np.bincount(pools) / np.bincount(pools, held))[pools[labels]] / len(counts)


def independent_images(weights: np.ndarray, groups: np.ndarray) -> float:
    """How many independent images of equal weight these are worth, if a group is worth no more than one."""
    return float(weights.sum() ** 2 / np.square(np.bincount(groups, weights)).sum())


@dataclass(frozen=True)
class Calibration:
    # One entry per held-out image:
    scores: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    confidences: np.ndarray  # the probability given to the predicted class
    true_chances: np.ndarray  # and to the true one
    groups: np.ndarray  # equal for related images
    # A score above `steps[i - 1]` and at most `steps[i]` has the p-value `shares[i]`.
    steps: np.ndarray
    shares: np.ndarray
    optimism: float = 0.0  # how much choosing on these images flatters their balanced accuracy
    catch: float | None = None  # the share of a known class's images that are rejected when it is left out
    # Each image's likeliest classes and their probabilities. Formats 1 and 2 lack them.
    top_classes: np.ndarray | None = None
    top_chances: np.ndarray | None = None

    @cached_property
    def _new_weight(self) -> float:
        """The weight of the image being judged: 1/n for the effective number of held-out images."""
        return float(np.square(self.weights).sum())

    @property
    def effective_images(self) -> float:
        return 1 / self._new_weight

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """The share of known images, classes counted equally, that score at least as high. It is never 0."""
        return self.shares[np.searchsorted(self.steps, scores)]

    def rejects(self, scores: np.ndarray, keep: float) -> np.ndarray:
        return self.p_values(scores) <= 1 - check_share("keep", keep)

    def threshold(self, keep: float) -> float:
        """The highest score that is accepted. Infinite if none is rejected."""
        accepted = int((self.shares > 1 - check_share("keep", keep)).sum())
        return float(self.steps[accepted - 1]) if accepted <= len(self.steps) else np.inf

    def warn_if_short(self, keep: float) -> None:
        """Say so if the held-out images cannot support the rate asked for, and say what would."""
        if keep == 1 or (needed := round(2 / (1 - keep))) <= self.effective_images:
            return
        effect = "no image can be rejected" if self.threshold(keep) == np.inf else "the rate is a rough guess"
        events.warn(
            f"With --keep {keep:g}, {effect}: counting classes equally, the held-out images are worth "
            f"{self.effective_images:.0f} and this rate needs {needed}. Label more images, of the rarest classes "
            f"first, or use --keep {max(0.5, np.floor(100 - 200 / self.effective_images) / 100):g} or less."
        )

    def least_chance(self, coverage: float) -> float:
        """Labels at least this probable hold the true one at the rate `coverage`, averaged over classes."""
        order = np.argsort(self.true_chances)
        missed = (np.cumsum(self.weights[order]) + self._new_weight) / (1 + self._new_weight)
        allowed = int((missed <= 1 - check_share("coverage", coverage)).sum())
        return float(self.true_chances[order[allowed - 1]]) if allowed else 0.0
