"""The distribution of known images' scores, estimated from few of them.

Counting classes equally, one image of a rare class can weigh as much as the whole share to reject. So each class is
also modelled as its own mean plus the scatter of all classes about theirs, and the far tail as an exponential.
"""

import numpy as np

from ltood.gate.calibration import independent_images

PRIOR_IMAGES = 2  # a class's mean is drawn towards the overall one, as if by this many images
TRUSTED_FROM = 300  # independent images, at which the scores as they are weigh as much as the model of them
SHARES = np.concatenate([np.linspace(1, 0.1, 900, endpoint=False), np.geomspace(0.1, 1e-6, 1150)])


def quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray | float) -> np.ndarray:
    order = np.argsort(values)
    return np.interp(levels, (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum(), values[order])


def _modelled(scores: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A sample of each class's mean plus the scatter of all classes.

    The sums are of normal quantiles of the scores' ranks. So a skewed or bounded score is modelled as well as any
    other, and an odd image does not move its class.
    """
    from scipy.special import ndtri  # slow to import

    labels, ranked = np.unique(labels, return_inverse=True)[1], np.sort(scores)
    by_rank = ndtri((np.arange(len(scores)) + 0.5) / len(scores))
    normal = np.interp(scores, ranked, by_rank)
    sizes, overall = np.bincount(labels), np.average(normal, weights=weights)
    means = np.bincount(labels, normal) / sizes
    # A lone image shows nothing of its class's scatter, so it is measured from the overall mean.
    scatter = (normal - np.where(sizes > 1, means, overall)[labels]) * np.sqrt(sizes / (sizes - 1).clip(1))[labels]
    means = (means * sizes + overall * PRIOR_IMAGES) / (sizes + PRIOR_IMAGES)
    centres = quantiles(means[labels], weights, (np.arange(60) + 0.5) / 60)
    sums = np.add.outer(centres, quantiles(scatter, np.ones(len(scores)), (np.arange(1000) + 0.5) / 1000)).ravel()
    # The means hold some of the scatter already, so the sums may spread wider than the images do.
    narrowing = min(1, np.sqrt(np.average((normal - overall) ** 2, weights=weights) / max(sums.var(), 1e-12)))
    return np.interp(sums.mean() + narrowing * (sums - sums.mean()), by_rank, ranked)


def p_value_steps(
    scores: np.ndarray, weights: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`Calibration.steps` and `Calibration.shares`."""
    modelled, worth = _modelled(scores, weights, labels), independent_images(weights, groups)
    values = np.concatenate([scores, modelled])
    mass = np.concatenate([worth * weights / weights.sum(), np.full(len(modelled), TRUSTED_FROM / len(modelled))])
    edge = min(0.1, 5 / len(scores))  # fewer than five images lie beyond this share
    inner, outer = quantiles(values, mass, 1 - np.array([4 * edge, edge]))
    beyond = outer + (outer - inner) / np.log(4) * np.log(edge / SHARES[1:])
    return np.where(SHARES[1:] < edge, beyond, quantiles(values, mass, 1 - SHARES[1:])).astype(np.float32), SHARES
