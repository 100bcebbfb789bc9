"""Choosing the images that will calibrate a model."""

from collections.abc import Set

import numpy as np

from ltood.config import Config
from ltood.data.encoded import EncodedSet
from ltood.data.split import ALWAYS_TRAINED, assign_folds, hold_out
from ltood.errors import LtoodError
from ltood.inference.record import Split


def set_aside(known: EncodedSet, share: float, seed: int) -> tuple[EncodedSet, EncodedSet]:
    """The images to train on, and those held out."""
    held = hold_out(known.labels(known.classes()).numpy(), known.units(), share, seed)
    return known.where(~held), known.where(held)


def split_for(
    config: Config, known: EncodedSet, val: EncodedSet | None, seed: int, tuned_on: Set[str] = frozenset()
) -> Split:
    """`tuned_on` holds the digests of images that the backbone has learnt, which can measure nothing."""
    if val is not None:
        return Split(known, val)
    if config.frozen:
        folds = assign_folds(
            known.labels(known.classes()).numpy(), known.units(), config.folds, seed, known.among(tuned_on)
        )
        used = folds != ALWAYS_TRAINED
        folds[used] = np.unique(folds[used], return_inverse=True)[1]  # few groups may leave a fold empty
        split, calibrating = Split(known, folds=folds), used.sum()
    else:
        trained, held = set_aside(known, config.holdout, seed)
        split, calibrating = Split(trained, held), len(held)
    if calibrating < 2:
        raise LtoodError(
            "too few images can be held out for calibration; give classes several different images "
            "from more than one group, or use --val"
        )
    return split
