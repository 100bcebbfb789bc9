"""`--only`: the classes that can occur, and the gate that goes with them."""

import csv
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ltood.data.files import StrPath
from ltood.data.grids import grids_of
from ltood.data.tables import clean_name, possible_tables, unquoted, with_headings
from ltood.errors import LtoodError, nearest, some
from ltood.gate.calibration import Calibration

Only = StrPath | Sequence[str]


def class_number(name: str, classes: Sequence[str], option: str) -> int:
    if (name := clean_name(name)) not in classes:
        raise LtoodError(
            f"{option} names '{name}', which is not a class of the model; did you mean '{nearest(name, classes)}'?"
        )
    return classes.index(name)


def allowed_classes(only: Only, classes: Sequence[str]) -> np.ndarray:
    """A mask of the classes in a list, in text with commas, or in a file."""
    if not isinstance(only, str | os.PathLike):
        names = [str(name) for name in only]
    elif isinstance(only, str) and clean_name(only) in classes:
        names = [only]
    elif os.path.isfile(only):
        names = list(_read(only, classes))
    elif isinstance(only, os.PathLike) or (only.lower().endswith((".txt", ".csv", ".xlsx")) and "," not in only):
        raise LtoodError(f"--only cannot find the file {only}; check the path")
    else:
        names = next(csv.reader([only.replace("\n", ",").replace("\r", ",")], skipinitialspace=True))
    wanted = dict.fromkeys(filter(None, map(clean_name, names)))
    if not wanted:
        raise LtoodError(f"--only names no class; give some of {some(classes)}")
    allowed = np.zeros(len(classes), bool)
    allowed[[class_number(name, classes, "--only") for name in wanted]] = True
    return allowed


def _read(file: StrPath, classes: Sequence[str]) -> Iterable[str]:
    """A table's `label` column, or else every cell: split so that the fewest are not classes."""
    if table := with_headings(possible_tables(file), ["label"]):
        return [unquoted(cells["label"]) for _, cells in table.rows(["label"])]
    readings = [[unquoted(cell) for row in grid.rows() for cell in row if cell.strip()] for grid in grids_of(file)]
    return min(filter(None, readings), key=lambda names: len(set(names) - set(classes)) / len(names), default=[])


def restricted(gate: Calibration, allowed: np.ndarray, keep: float) -> Calibration:
    """The gate for images that are taken for an allowed class. The others get a p-value of 0.

    Some images of allowed classes are among those others, so the gate gives up that much of its allowance and still
    accepts `keep` of them. It never gives up more than half, or it would catch nothing new.
    """
    own = allowed[gate.labels] & ~gate.rejects(gate.scores, keep)
    lost = np.average(~allowed[gate.predicted[own]], weights=gate.weights[own]) if own.any() else 0.0
    return replace(gate, shares=np.minimum(lost + (1 - lost) * gate.shares, 2 * gate.shares))
