"""Measures of classification and detection. Unknown images are the positive class throughout."""

from typing import NamedTuple

import numpy as np

GROUP_NAMES = {"many": "many (over 100)", "medium": "medium (20 to 100)", "few": "few (under 20)"}


def size_groups(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Masks of the classes with more than 100, 20 to 100, and fewer than 20 training images."""
    return dict(zip(GROUP_NAMES, (counts > 100, (counts >= 20) & (counts <= 100), counts < 20)))


def rarest_third(counts: np.ndarray) -> np.ndarray:
    mask = np.zeros(len(counts), bool)
    mask[np.argsort(counts, kind="stable")[: max(1, len(counts) // 3)]] = True
    return mask


def class_averages(labels: np.ndarray, values: np.ndarray, classes: int) -> np.ndarray:
    """The mean of `values` in each class; NaN for a class with no images."""
    images = np.bincount(labels, minlength=classes)
    return np.bincount(labels, values, classes) / np.where(images, images, np.nan)


def class_accuracies(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    return class_averages(labels, labels == predicted, classes)


def mean_or_none(values: np.ndarray) -> float | None:
    present = values[~np.isnan(values)]
    return float(present.mean()) if len(present) else None


class Roc(NamedTuple):
    """At each threshold, from the highest down, the shares of known and of unknown images that score at least that."""

    fpr: np.ndarray
    tpr: np.ndarray
    thresholds: np.ndarray
    unknown_share: float

    @classmethod
    def of(cls, known: np.ndarray, unknown: np.ndarray) -> "Roc":
        from sklearn.metrics import roc_curve  # slow to import

        truth = np.repeat([0, 1], [len(known), len(unknown)])
        fpr, tpr, thresholds = roc_curve(truth, np.concatenate([known, unknown]), drop_intermediate=False)
        return cls(fpr, tpr, thresholds, float(truth.mean()))

    def auroc(self) -> float:
        return float(np.trapezoid(self.tpr, self.fpr))

    def aupr(self) -> float:
        """Average precision: a sum of steps, not a trapezoid."""
        caught, alarms = self.unknown_share * self.tpr[1:], (1 - self.unknown_share) * self.fpr[1:]
        return float(np.diff(self.tpr) @ (caught / (caught + alarms)))

    def at_tpr(self, rate: float) -> int:
        """The point whose TPR is nearest to `rate`, with the fewest false alarms among equals."""
        return int(np.abs(self.tpr - rate).argmin())

    def at_fpr(self, rate: float) -> int:
        """The point whose FPR is nearest to `rate`, with the most caught among equals."""
        return len(self.thresholds) - 1 - int(np.abs(self.fpr - rate)[::-1].argmin())


def reliability(confidences: np.ndarray, correct: np.ndarray, bins: int = 10) -> list[tuple[int, float, float]]:
    """Images, mean confidence and accuracy in each occupied bin of confidence."""
    numbers = np.minimum((confidences * bins).astype(int), bins - 1)
    masks = (numbers == number for number in np.unique(numbers))
    return [(int(mask.sum()), float(confidences[mask].mean()), float(correct[mask].mean())) for mask in masks]


def calibration_error(bins: list[tuple[int, float, float]]) -> float:
    """The expected gap between confidence and accuracy."""
    return sum(images * abs(confidence - accuracy) for images, confidence, accuracy in bins) / sum(b[0] for b in bins)
