"""How many of the accepted images belong to each class, and how sure that is."""

import math
from typing import NamedTuple

import numpy as np

from ltood.gate.calibration import Calibration
from ltood.inference.held_out import likeliest_under
from ltood.inference.uncertainty import FEW_GROUPS, Z, wilson

UNFAMILIAR_Z = 2.6  # a run tests every class, so chance alone must rarely reach this
UNFAMILIAR_RANK = 0.65  # the mean rank among the held-out scores, which is 0.5 for images like them


class Count(NamedTuple):
    images: float
    low: int  # a 90% interval
    high: int
    unfamiliar: bool  # its images look less familiar than the held-out ones, so some may show something else


class Census:
    """Sums over the accepted images, in flat memory."""

    def __init__(self, gate: Calibration, keep: float, classes: int) -> None:
        self.gate, self.accepted = gate, ~gate.rejects(gate.scores, keep)
        self.expected, self.variances, self.labelled, self.ranks, self.familiar = np.zeros((5, classes))
        self.references: dict[int, tuple[np.ndarray, int]] = {}

    def add(self, chances: np.ndarray, score: float) -> None:
        self.expected += chances
        self.variances += chances * (1 - chances)
        scores = self._reference(label := int(chances.argmax()))[0]
        rank = (np.searchsorted(scores, score) + 0.5) / (len(scores) + 1)
        self.labelled[label] += 1
        self.ranks[label] += rank
        self.familiar[label] += rank <= 0.5

    def _reference(self, label: int) -> tuple[np.ndarray, int]:
        """The sorted scores of a class's accepted held-out images, or of all if it has too few; and their groups."""
        if label not in self.references:
            rows = self.accepted & (self.gate.labels == label)
            if len(np.unique(self.gate.groups[rows])) < FEW_GROUPS:
                rows = self.accepted
            self.references[label] = np.sort(self.gate.scores[rows]), max(1, len(np.unique(self.gate.groups[rows])))
        return self.references[label]

    def counts(self, mix: np.ndarray) -> list[Count]:
        """`mix` is the one that the probabilities were adjusted to."""
        cells = np.unique(np.stack([self.gate.labels, self.gate.groups]), axis=1)
        groups = np.bincount(cells[0], minlength=len(self.expected))
        excess = self._excess(mix)
        return [self._count(label, max(1, int(held)), excess[label]) for label, held in enumerate(groups)]

    def _excess(self, mix: np.ndarray) -> np.ndarray:
        """By how much each class is overcounted when the held-out images are counted, in this run's numbers."""
        if self.gate.top_classes is None:
            return np.zeros(len(mix))
        classes, chances = (column[self.accepted] for column in likeliest_under(self.gate, mix))
        labels = self.gate.labels[self.accepted]
        weights = self.expected[labels] / np.bincount(labels)[labels]
        counted = np.bincount(classes.ravel(), (weights[:, None] * chances).ravel(), len(mix))
        return counted - np.bincount(labels, weights, len(mix))

    def _count(self, label: int, held_groups: int, excess: float) -> Count:
        images, labelled = float(self.expected[label]), self.labelled[label]
        # Each image may be mislabelled, and how often that happens is known only from the class's held-out groups.
        reach = Z * math.sqrt(self.variances[label] * (1 + images / held_groups))
        low, high, unfamiliar = images - max(0, excess) - reach, images - min(0, excess) + reach, False
        if labelled:
            worth, rank = 1 / (1 / labelled + 1 / self._reference(label)[1]), self.ranks[label] / labelled
            unfamiliar = bool(rank >= UNFAMILIAR_RANK and (rank - 0.5) * math.sqrt(12 * worth) >= UNFAMILIAR_Z)
            if unfamiliar:  # half of a class's own images score below its median, and few others do
                low = min(low, images * 2 * wilson(self.familiar[label] / labelled, worth)[0])
        return Count(images, max(0, math.floor(low + 0.5)), int(min(self.labelled.sum(), high + 0.5)), unfamiliar)
