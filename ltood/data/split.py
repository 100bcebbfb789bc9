"""Splitting for calibration. Copies of a picture, and images of one group, always stay on one side."""

from collections.abc import Sequence

import numpy as np

from ltood.data.series import members

ALWAYS_TRAINED = -1


def related_units(digests: Sequence[str], groups: Sequence[str]) -> np.ndarray:
    """A number per image, shared by all that are linked through identical pixels or a common group."""
    from scipy.sparse import coo_array  # slow to import, and scoring needs none of it
    from scipy.sparse.csgraph import connected_components

    keys = np.unique(digests, return_inverse=True)[1], np.unique(groups, return_inverse=True)[1]
    rows, grouped = np.arange(len(digests)), np.flatnonzero(groups)
    # Images and keys are the nodes, and each image links to its keys.
    links = np.hstack([[rows, len(rows) + keys[0]], [grouped, 2 * len(rows) + keys[1][grouped]]])
    graph = coo_array((np.ones(links.shape[1]), links), shape=(3 * len(rows),) * 2)
    return connected_components(graph, directed=False)[1][rows]


def assign_folds(
    labels: np.ndarray, units: np.ndarray, folds: int, seed: int, barred: np.ndarray | None = None
) -> np.ndarray:
    """A fold per image, each class spread evenly. No fold takes a class's last images, or a `barred` image's unit."""
    counts = np.bincount(labels)
    filled = np.zeros((len(counts), folds), np.int64)
    totals = np.zeros(folds, np.int64)
    assigned = np.full(len(labels), ALWAYS_TRAINED)
    for rows in sorted(_shuffled_units(units, seed), key=len, reverse=True):
        classes, added = np.unique(labels[rows], return_counts=True)
        allowed = np.flatnonzero((filled[classes] + added[:, None] < counts[classes, None]).all(0))
        if len(allowed) and (barred is None or not barred[rows].any()):
            crowding = (filled[classes] / counts[classes, None]).sum(0)
            fold = allowed[np.lexsort((totals[allowed], crowding[allowed]))[0]]
            assigned[rows] = fold
            filled[classes, fold] += added
            totals[fold] += len(rows)
    return assigned


def hold_out(labels: np.ndarray, units: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A mask of about `share` of each class. Rare classes take turns to give an image, and keep at least half."""
    counts = np.bincount(labels)
    by_size = np.argsort(-counts, kind="stable")
    wanted = np.zeros_like(counts)
    wanted[by_size] = np.diff(np.ceil(np.cumsum(counts[by_size]) * share - 1e-9), prepend=0)
    taken = np.zeros_like(counts)
    held = np.zeros(len(labels), bool)
    for rows in _shuffled_units(units, seed):
        classes, added = np.unique(labels[rows], return_counts=True)
        needed = 2 * (wanted[classes] - taken[classes]).clip(0).sum() >= len(rows) or (len(rows) > 1 and not held.any())
        if needed and (2 * (taken[classes] + added) <= counts[classes]).all():
            held[rows] = True
            taken[classes] += added
    return held


def _shuffled_units(units: np.ndarray, seed: int) -> list[np.ndarray]:
    rows = members(units)
    return [rows[unit] for unit in np.random.default_rng(seed).permutation(len(rows))]
