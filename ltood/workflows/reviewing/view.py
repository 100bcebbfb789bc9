"""The images under review as one model sees them."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from ltood.inference.heat import HeatMaps
from ltood.inference.model import Model
from ltood.workflows.explain import explain
from ltood.workflows.reviewing.piles import Claim, Pile
from ltood.workflows.reviewing.verdicts import Verdicts

EXAMPLES = 8


class View:
    def __init__(self, model: Model, verdicts: Verdicts, piles: Iterable[Pile]) -> None:
        self.model, self.verdicts = model, verdicts
        self.piles = {pile.key: pile for pile in piles if len(pile.images)}
        self.training = model.members[0].record.split.trained.examples
        self._training_numbers = {example.path: number for number, example in enumerate(self.training)}
        self._training_by_class = defaultdict(list)
        for number, example in enumerate(self.training):
            self._training_by_class[example.label].append(number)
        self._model_in_use = threading.Lock()

    def readable(self, image: int) -> bool:
        return bool(self.verdicts.rows[image]["status"] != "error")

    def claim(self, image: int, pile: str) -> Claim:
        if pile in self.piles and image in self.piles[pile].claims:
            return self.piles[pile].claims[image]
        row = self.verdicts.rows[image]
        if row["status"] == "known":
            return Claim(row["label"], row["label_2"], row["confidence"])
        excluded = row["p_value"] == 0  # by --only, so its label is merely the nearest allowed one
        return Claim(None, self.model.classes[self.verdicts.guesses[image, 0]] if excluded else row["label"])

    def examples_of(self, label: str | None) -> list[int]:
        """Training images from all through the class's list, since neighbours in it often show one specimen."""
        numbers = self._training_by_class.get(label or "", [])
        chosen = [numbers[place * len(numbers) // EXAMPLES] for place in range(EXAMPLES)] if numbers else []
        return [number for number in dict.fromkeys(chosen) if os.path.isfile(self.training[number].path)]

    def nearest_training_images(self, image: int) -> list[int]:
        with self._model_in_use:
            nearest = explain(self.model, self.verdicts.rows[image]["path"], keep=1, neighbours=EXAMPLES).images
        return [self._training_numbers[one.path] for one in nearest]

    def heat(self, image: int) -> np.ndarray:
        row = self.verdicts.rows[image]
        with self._model_in_use:
            return self._heat_maps.of(row["path"], row["label"])

    @cached_property
    def _heat_maps(self) -> HeatMaps:
        return HeatMaps(self.model)
