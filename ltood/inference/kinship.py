"""A coarse name for an unknown image, from the known classes nearest to it.

The image takes the name of its nearest class if every class of another name is further off by a clear margin. Known
classes take turns to play the unknown one, which shows what margin makes such a name right often enough.
"""

import numpy as np
import torch
import torch.nn.functional as F

from ltood.gate.tail import quantiles
from ltood.inference.recognizer import Member
from ltood.inference.taxonomy import SURE_ENOUGH, Name, Taxonomy
from ltood.network.branch import class_means

SIMILARITIES_REHEARSED = 2**22
TOO_FAR = 0.05  # an image gets no name if fewer than this share of those rehearsed lay as far from every class


class Kinship:
    def __init__(self, taxonomy: Taxonomy, points: torch.Tensor, labels: torch.Tensor) -> None:
        """`points` are the training images' descriptions."""
        self.taxonomy, classes, points = taxonomy, len(taxonomy.classes), F.normalize(points.float())
        self.means = F.normalize(class_means(points, labels, classes)).numpy()
        rows = np.random.default_rng(0).permutation(len(labels))[: SIMILARITIES_REHEARSED // classes]
        own, similarities = labels.numpy()[rows], points.numpy()[rows] @ self.means.T
        similarities[np.arange(len(rows)), own] = -1
        weights = 1 / np.bincount(own)[own]
        self.least_similarity = float(quantiles(similarities.max(1), weights, TOO_FAR))
        self.least_margins = []
        for names, numbers in taxonomy.levels[:-1]:
            nearest, margins = _nearest_names(similarities, numbers)
            order = np.array([row for row in np.argsort(-margins) if names[nearest[row]]], int)
            right = np.cumsum((weights * (nearest == numbers[own]))[order]) / np.cumsum(weights[order])
            self.least_margins.append(margins[order][right >= SURE_ENOUGH].min(initial=np.inf))

    @classmethod
    def of(cls, taxonomy: Taxonomy, member: Member) -> "Kinship":
        return cls(taxonomy, member.descriptions(), member.record.split.trained.labels(taxonomy.classes))

    def finest(self, description: np.ndarray) -> Name:
        similarities = self.means @ description / (np.linalg.norm(description) or 1)
        if similarities.max() < self.least_similarity:
            return None, None
        for level, least in reversed(list(enumerate(self.least_margins))):
            names, numbers = self.taxonomy.levels[level]
            (nearest,), (margin,) = _nearest_names(similarities[None], numbers)
            if names[nearest] and margin >= least:
                return names[nearest], self.taxonomy.ranks[level]
        return None, None


def _nearest_names(similarities: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The name of each image's nearest class, and its lead over the nearest class of another name."""
    nearest = numbers[similarities.argmax(1)]
    return nearest, similarities.max(1) - np.where(numbers == nearest[:, None], -1, similarities).max(1)
