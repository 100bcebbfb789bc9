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


def p_value_steps(
    scores: np.ndarray, weights: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`Calibration.steps` and `Calibration.shares`."""
    labels = np.unique(labels, return_inverse=True)[1]
    sizes, overall = np.bincount(labels), np.average(scores, weights=weights)
    low, high = quantiles(scores, weights, np.array([0.25, 0.75]))
    tamed = scores.clip(low - 2 * (high - low), high + 2 * (high - low))  # an odd image must not move its class
    means = np.bincount(labels, tamed) / sizes
    # A lone image shows nothing of its class's scatter, so it is measured from the overall mean.
    inflation = np.sqrt(sizes / (sizes - 1).clip(1))[labels]
    scatter = (tamed - np.where(sizes > 1, means, overall)[labels]) * inflation + scores - tamed
    means = (means * sizes + overall * PRIOR_IMAGES) / (sizes + PRIOR_IMAGES)
    centres = quantiles(means[labels], weights, (np.arange(60) + 0.5) / 60)
    modelled = np.add.outer(centres, quantiles(scatter, np.ones(len(scores)), (np.arange(1000) + 0.5) / 1000)).ravel()

    worth = independent_images(weights, groups)
    values = np.concatenate([scores, modelled])
    mass = np.concatenate([worth * weights / weights.sum(), np.full(len(modelled), TRUSTED_FROM / len(modelled))])
    edge = min(0.1, 5 / len(scores))  # fewer than five images lie beyond this share
    inner, outer = quantiles(values, mass, 1 - np.array([4 * edge, edge]))
    beyond = outer + (outer - inner) / np.log(4) * np.log(edge / SHARES[1:])
    return np.where(SHARES[1:] < edge, beyond, quantiles(values, mass, 1 - SHARES[1:])).astype(np.float32), SHARES
