"""How far a held-out accuracy can be trusted. Related images count as one."""

from typing import NamedTuple

import numpy as np

Z = 1.645  # for 90% intervals
FEW_GROUPS = 3  # a class with fewer held-out groups counts as not measured
STAND_INS = 5  # a class with none is taken to be like this many of the nearest in size


class Estimate(NamedTuple):
    accuracy: float  # the mean over classes
    interval: tuple[float, float]
    class_accuracies: np.ndarray  # NaN for a class with no images
    class_intervals: np.ndarray
    class_groups: np.ndarray


def wilson(share: np.ndarray | float, images: np.ndarray | float) -> np.ndarray:
    pull = Z**2 / images
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (np.stack([share + pull / 2 - reach, share + pull / 2 + reach], -1) / np.expand_dims(1 + pull, -1)).clip(
        0, 1
    )


def standard_error(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> float:
    """Of the weighted sum of `values`, which are centred already."""
    count = len(np.unique(groups))
    return float(np.sqrt(np.square(np.bincount(groups, weights * values)).sum() * count / max(1, count - 1)))


def estimate(
    labels: np.ndarray, correct: np.ndarray, groups: np.ndarray, sizes: np.ndarray | None, classes: int, optimism: float
) -> Estimate:
    """Given the classes' `sizes`, those with no images are estimated too. If not, they are left out."""
    images = np.bincount(labels, minlength=classes)
    tested = np.flatnonzero(images)
    cells, cell_images = np.unique(np.stack([labels, groups]), axis=1, return_counts=True)
    worth = images**2 / np.bincount(cells[0], cell_images**2, classes).clip(1)
    accuracies = np.bincount(labels, correct, classes) / np.where(images, images, np.nan)
    weights, lacking = 1.0 * (images > 0), np.flatnonzero((images == 0) & (sizes is not None))
    for label in lacking:
        assert sizes is not None
        nearest = tested[np.argsort(np.abs(np.log(sizes[tested] / sizes[label])), kind="stable")[:STAND_INS]]
        weights[nearest] += 1 / len(nearest)
    total = weights.sum()
    weights /= total
    raw = float(weights[tested] @ accuracies[tested])

    # One group's worth of doubt is added to each class, or a few right answers would look like certainty.
    guarded = (accuracies * worth + np.clip(raw, 0.02, 0.98))[tested] / (worth[tested] + 1)
    within = weights[tested] ** 2 @ (guarded * (1 - guarded) / worth[tested])
    across = standard_error(correct - accuracies[labels], (weights / images.clip(1))[labels], groups) ** 2
    variance = max(within, across) + len(lacking) * accuracies[tested].var() / total**2
    accuracy = max(0.0, raw - optimism)
    accuracies *= accuracy / (raw or 1)
    mean = weights[tested] @ guarded
    low, high = wilson(accuracy, mean * (1 - mean) / variance).tolist()
    class_groups = np.bincount(cells[0], minlength=classes)
    return Estimate(accuracy, (low, high), accuracies, wilson(accuracies, worth.clip(1)), class_groups)


def optimism_of(correct: np.ndarray, labels: np.ndarray, groups: np.ndarray, chosen: int) -> float:
    """How much better choice `chosen` looks than choosing does: choose on most groups, and measure on the rest.

    `correct` has a row for each choice.
    """
    weights = 1 / np.bincount(labels)[labels] / len(np.unique(labels))
    by_group = np.stack([np.bincount(groups, weights * row) for row in correct], 1)
    rng, gaps = np.random.default_rng(0), []
    for _ in range(200):
        apart = (rng.random(len(by_group)) < 0.2) @ by_group
        gaps.append(5 * (apart[chosen] - apart[np.argmax(by_group.sum(0) - apart)]))
    return max(0.0, float(np.mean(gaps)))
