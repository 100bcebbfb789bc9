"""The images under review by number, what is decided for each, and how to take it back."""

import os
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from ltood.workflows.reviewing.decisions import Decision, Decisions, Fate


class Step(NamedTuple):
    pile: str  # where it was taken
    before: dict[int, Decision]


class Ledger:
    def __init__(self, decisions: Decisions) -> None:
        self.decisions = decisions
        self.paths: list[str] = []  # absolute
        self.history: list[Step] = []
        self.revision = 0  # counts the changes
        self._numbers: dict[str, int] = {}  # by real path
        self._real_paths: list[str] = []
        self._codebook: dict[Decision, int] = {Fate.OPEN: 0}
        self._codes = self._revisions = np.zeros(0, np.int64)  # per image: its decision, and when that was made

    def enrol(self, paths: Iterable[str]) -> list[int]:
        """The number of each image. Two paths to one file get one number, as a label table gives it one label."""
        real_folder, numbers = cache(os.path.realpath), []
        for folder, name in map(os.path.split, paths):
            path = os.path.join(real_folder(folder), name)
            real = os.path.realpath(path) if os.path.islink(path) else path
            if real not in self._numbers:
                self._numbers[real] = len(self.paths)
                self.paths.append(path)
                self._real_paths.append(real)
            numbers.append(self._numbers[real])
        self._revisions = np.zeros(len(self.paths), np.int64)
        self._encode_all()
        return numbers

    def decision(self, image: int) -> Decision:
        return self.decisions.of(self._real_paths[image])

    def undecided(self, images: np.ndarray) -> np.ndarray:
        return images[self._codes[images] == 0]

    def decided_as(self, decision: Decision) -> np.ndarray:
        """The latest first."""
        images = np.flatnonzero(self._codes == self._codebook.get(decision, -1))
        return images[np.argsort(-self._revisions[images], kind="stable")]

    def totals(self) -> dict[Decision, int]:
        counts = np.bincount(self._codes, minlength=len(self._codebook)).tolist()
        return {decision: count for decision, count in zip(self._codebook, counts) if count}

    def decide(self, decisions: Mapping[int, Decision], pile: str) -> None:
        self.notice_edits()
        step = Step(pile, {image: self.decision(image) for image in decisions})
        self._record(decisions)
        self.history.append(step)

    def undo(self) -> Step:
        self.notice_edits()
        self._record(self.history[-1].before)
        return self.history.pop()

    def notice_edits(self) -> None:
        """Take in what someone changed in the table meanwhile, which the next write would otherwise lose."""
        if self.decisions.edited_elsewhere():
            self.decisions.read()
            self._encode_all()
            self.revision += 1

    def _record(self, decisions: Mapping[int, Decision]) -> None:
        self.decisions.change({(self.paths[image], self._real_paths[image]): one for image, one in decisions.items()})
        self.revision += 1
        images = list(decisions)
        self._codes[images], self._revisions[images] = self._encoded(decisions.values()), self.revision

    def _encode_all(self) -> None:
        self._codes = self._encoded(map(self.decisions.of, self._real_paths))

    def _encoded(self, decisions: Iterable[Decision]) -> np.ndarray:
        return np.array([self._codebook.setdefault(one, len(self._codebook)) for one in decisions], np.int64)
