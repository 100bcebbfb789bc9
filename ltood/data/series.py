"""Finding images of one specimen, scene or burst, where nobody has said which they are.

Distances are cosine distances between centred features, in units of the typical distance within a class. Each clue is
tested before it is used: grouping independent images would make a model look worse than it is.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

RUN_CUT = 0.7  # neighbours in order are one series if they are nearer than this
SERIES_CUT, COPY_CUT = 0.65, 0.1  # for images in no order, where there are series and where there are none
# The distance to an image's nearest neighbour, over that to its 12th, is small where images come in series.
NEIGHBOUR, SERIES_RATIO, INDEPENDENT_RATIO = 12, 0.48, 0.58
BLOCK = 1500  # images compared pair by pair; a larger class is first cut into blocks of similar ones


class Series(NamedTuple):
    numbers: np.ndarray  # per image
    clues: list[str]  # those that showed series, in words
    cut: float  # the distance up to which images were joined by their look


def directions(features: np.ndarray) -> np.ndarray:
    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6)

    return unit(unit(features) - unit(features).mean(0))


def members(numbers: np.ndarray) -> list[np.ndarray]:
    """The rows that share each number."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(numbers[order][1:] != numbers[order][:-1]) + 1)


def typical_distance(points: np.ndarray, labels: np.ndarray) -> float:
    """The median over classes of the mean distance between two of a class's images."""
    classes = [rows for rows in members(labels) if len(rows) > 2]
    return float(np.median([_spread(points[rows]) for rows in classes])) if classes else 0.0


def find_series(
    points: np.ndarray, labels: np.ndarray, paths: Sequence[str], typical: float, least_cut: float, by_look: bool
) -> Series:
    """`least_cut` is a share of `typical`. Without `by_look`, the features are too crude to show series alone."""
    classes, clues, numbers = members(labels), [], np.arange(len(labels))
    # A large class is not one specimen, however alike its images are.
    scales = [min(typical, _spread(points[rows])) if len(rows) >= 30 else typical for rows in classes]
    folders = np.unique([os.path.dirname(path) for path in paths], return_inverse=True)[1]
    nested = [rows for rows in classes if len(set(folders[rows])) > 2]
    if _alike(points, [(rows, _pairs_within(folders[rows], rows)) for rows in nested]):
        clues.append("subfolders")
        for rows in nested:
            numbers[rows] = len(labels) * (1 + labels[rows[0]]) + folders[rows]
    else:
        for clue, orders in _orders(classes, paths):
            if _alike(points, [(rows, np.stack([rows[:-1], rows[1:]])) for rows in orders]):
                clues.append(clue)
                for rows, scale in zip(orders, scales):
                    numbers[rows] = rows[_run_starts(points[rows], RUN_CUT * scale)]
                break

    units = [[rows[own] for own in members(numbers[rows])] for rows in classes]
    centres = [np.stack([points[rows].mean(0) for rows in own]) for own in units]
    strength = _series_strength(centres) if by_look else 0.0
    cut = max(least_cut, strength * SERIES_CUT)
    for own, means, scale in zip(units, centres, scales):
        for block in _blocks(means, np.arange(len(means))):
            for cluster in members(_clusters(means[block], cut * scale)):
                rows = np.concatenate([own[unit] for unit in block[cluster]])
                numbers[rows] = rows.min()
    return Series(numbers, clues + ["look"] * (cut > least_cut), cut * typical)


def _spread(points: np.ndarray) -> float:
    count = len(points)
    return float(1 - (np.square(points.sum(0)).sum() - np.square(points).sum()) / (count * (count - 1)))


def _pairs_within(numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    order = np.lexsort((np.random.default_rng(0).random(len(rows)), numbers))
    return rows[np.stack([order[:-1], order[1:]])[:, np.diff(numbers[order]) == 0]]


def _alike(points: np.ndarray, candidates: Sequence[tuple[np.ndarray, np.ndarray]]) -> bool:
    """Whether the pairs that a clue suggests are clearly nearer than chance pairs of the same class."""
    rng, wins = np.random.default_rng(0), [np.empty(0)]
    for rows, (first, second) in candidates:
        rivals = rng.choice(rows, len(first))
        fair = (rivals != first) & (rivals != second)
        wins.append(((points[first] * (points[second] - points[rivals])).sum(1) > 0)[fair])
    won = np.concatenate(wins)
    return len(won) > 0 and bool(won.mean() - 0.5 > max(0.06, 1.5 / np.sqrt(len(won))))


def _orders(classes: list[np.ndarray], paths: Sequence[str]) -> Iterator[tuple[str, list[np.ndarray]]]:
    def counting(row: int) -> str:  # 9 comes before 10
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), paths[row])

    yield "file order", [np.array(sorted(rows, key=counting)) for rows in classes]
    if any(map(_capture_time, paths[:: len(paths) // 50 + 1])):
        times = list(map(_capture_time, paths))
        yield "capture time", [np.array(sorted(rows, key=times.__getitem__)) for rows in classes]


def _capture_time(path: str) -> str:
    with suppress(Exception), Image.open(path, formats=("JPEG", "TIFF", "WEBP")) as image:  # a clue may be missing
        return str(image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, ""))
    return ""


def _run_starts(points: np.ndarray, cut: float) -> np.ndarray:
    """For each point, the first of its run: average linkage in which only neighbouring runs can join."""
    starts = np.arange(len(points))
    while True:
        sizes = np.diff(starts, append=len(points))
        means = np.add.reduceat(points, starts) / sizes[:, None]
        gaps = 1 - (means[:-1] * means[1:]).sum(1)
        padded = np.pad(gaps, 1, constant_values=np.inf)
        joined = (gaps < cut) & (gaps <= padded[:-2]) & (gaps <= padded[2:])
        if not joined.any():
            return np.repeat(starts, sizes)
        starts = starts[np.append(True, ~joined)]


def _blocks(points: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halve the rows across their widest direction until each part is small. Near rows seldom part."""
    if len(rows) <= BLOCK:
        yield rows
        return
    sample = points[rows[:: len(rows) // 200 + 1]]
    order = rows[np.argsort(points[rows] @ np.linalg.svd(sample - sample.mean(0), full_matrices=False)[2][0])]
    for half in np.array_split(order, 2):
        yield from _blocks(points, half)


def _series_strength(classes: Sequence[np.ndarray]) -> float:
    """0 for independent images and 1 for clear series."""
    ratios = []
    for points in (points for points in classes if len(points) > NEIGHBOUR // 2):
        asked = np.arange(len(points))[:: len(points) // 200 + 1]
        distances, last = 1 - points[asked] @ points.T, min(NEIGHBOUR, len(points) - 1)
        distances[np.arange(len(asked)), asked] = np.inf
        nearest = np.partition(distances, (0, last - 1))
        ratio = np.median(nearest[:, 0] / nearest[:, last - 1].clip(1e-6)).clip(0)
        ratios += [ratio ** (np.log(NEIGHBOUR) / np.log(last))]  # as if the class had that many neighbours
    return float(np.interp(np.median(ratios), (SERIES_RATIO, INDEPENDENT_RATIO), (1, 0))) if ratios else 0.0


def _clusters(means: np.ndarray, cut: float) -> np.ndarray:
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import

    if len(means) < 2:
        return np.zeros(len(means), int)
    distances = (1 - means @ means.T)[np.triu_indices(len(means), 1)].clip(0)
    return fcluster(linkage(distances, "average"), cut, "distance")
