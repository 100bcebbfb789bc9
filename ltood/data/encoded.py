"""Labelled images as the trunk gives them: all that fitting needs."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ltood import events
from ltood.data.labelled import Example
from ltood.data.split import related_units
from ltood.data.store import Inputs, select
from ltood.errors import LtoodError, some

Unreadable = dict[str, str]  # path: cause


@dataclass(frozen=True)
class EncodedSet:
    inputs: Inputs  # empty in a saved model whose branches part at the input
    examples: list[Example]  # with absolute paths
    digests: list[str]  # equal for identical pictures
    blank_class: bool = False  # whether blank frames make up a class

    def __len__(self) -> int:
        return len(self.examples)

    def __add__(self, other: "EncodedSet") -> "EncodedSet":
        inputs = torch.cat([self.inputs[:], other.inputs[:]])
        return EncodedSet(
            inputs, self.examples + other.examples, self.digests + other.digests, self.blank_class or other.blank_class
        )

    def where(self, mask: Sequence[bool] | np.ndarray) -> "EncodedSet":
        rows = np.flatnonzero(mask)
        return EncodedSet(
            select(self.inputs, rows),
            [self.examples[row] for row in rows],
            [self.digests[row] for row in rows],
            self.blank_class,
        )

    def among(self, digests: Set[str]) -> np.ndarray:
        return np.array([digest in digests for digest in self.digests], bool)

    def classes(self) -> list[str]:
        return sorted({example.label for example in self.examples})

    def labels(self, classes: Sequence[str]) -> Tensor:
        numbers = {name: number for number, name in enumerate(classes)}
        return torch.tensor([numbers[example.label] for example in self.examples], dtype=torch.long)

    def units(self) -> np.ndarray:
        return related_units(self.digests, [example.group for example in self.examples])

    def fit_for_calibrating(self, classes: Sequence[str], trained: "EncodedSet") -> "EncodedSet":
        """Without images of other classes, copies of training images, and images of the training images' groups."""
        if strangers := set(self.classes()) - set(classes):
            events.warn(f"Left out validation classes that the model does not have: {some(sorted(strangers))}.")
        digests, groups = set(trained.digests), {example.group for example in trained.examples} - {""}
        seen = np.array([digest in digests or one.group in groups for digest, one in zip(self.digests, self.examples)])
        if seen.any():
            events.warn(f"Left out {seen.sum()} validation images that copy a training image or share its group.")
        usable = ~seen & [example.label not in strangers for example in self.examples]
        if usable.sum() < 2:
            raise LtoodError(
                "too few validation images are left; give images of the model's classes not used in training"
            )
        return self.where(usable)


def unlabelled(paths: Iterable[str]) -> list[Example]:
    return [Example("", path) for path in paths]
