"""What a network was trained on and how: all that refitting needs besides its predictor."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ltood.data.encoded import EncodedSet


@dataclass(frozen=True, repr=False)
class Split:
    """Calibration uses either images that were held out, or cross-fitting: one more fit without each fold."""

    trained: EncodedSet
    held: EncodedSet | None = None
    folds: np.ndarray | None = None

    @property
    def fits(self) -> int:
        """Fit 0 is the model's own, and fit k lacks fold k - 1."""
        return 1 if self.folds is None else self.folds.max() + 2

    def training_set(self, fit: int) -> EncodedSet:
        return self.trained.where(np.asarray(self.folds) != fit - 1) if fit else self.trained

    def held_out_digests(self) -> list[str]:
        """In the order of the calibration."""
        return [digest for fit in range(self.fits) if (images := self.held_out_set(fit)) for digest in images.digests]

    def held_out_groups(self) -> np.ndarray:
        """A number per held-out image, fit after fit, shared by related ones."""
        if self.folds is None:
            return self.held.units() if self.held else np.empty(0, int)
        return self.trained.units()[np.argsort(self.folds, kind="stable")[(self.folds < 0).sum() :]]

    def held_out_set(self, fit: int) -> EncodedSet | None:
        return self.trained.where(np.asarray(self.folds) == fit - 1) if fit else self.held


@dataclass(frozen=True, repr=False)
class Record:
    recipe: str  # the shipped one that its settings build on
    seed: int
    class_sizes: list[int]  # in the data given, before any was held out
    split: Split
    outliers: Tensor | None  # their trunk features; empty where the trunk gives pixels
    levels: list[int] | None = None  # the curriculum's, per class
    tuned_on: frozenset[str] = frozenset()  # digests of the images that tuned the backbone before stage 1
    optimism: float = 0.0  # how much the choice between tuned and frozen flatters the held-out accuracy
