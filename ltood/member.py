"""One trained network with its index. A model has one member, an ensemble several."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from ltood.bank import Bank
from ltood.config import Config
from ltood.data.store import Inputs
from ltood.gate.index import FeatureIndex
from ltood.gate.scorer import Scorer
from ltood.gate.scores import Evidence
from ltood.methods.classifiers import CLASSIFIERS, Classifier
from ltood.model.branch import Branch, in_chunks
from ltood.model.trunk import Trunk


class Head(nn.Module):
    """Everything after the trunk. Stage 1 gives `main`; the index and stage 2 fill in the rest."""

    index: FeatureIndex
    auxiliary: Classifier

    def __init__(self, main: Branch) -> None:
        super().__init__()
        self.main = main

    def see(self, inputs: Tensor) -> Evidence:
        before_neck = self.main.before_neck(inputs)
        features = self.main.neck(before_neck)
        return Evidence(features, self.main.classifier(features), self.index, before_neck)

    def see_all(self, inputs: Inputs, labels: Tensor) -> Iterator[tuple[Tensor, Evidence, Tensor]]:
        start = 0
        for chunk in in_chunks(inputs, self.main.device):
            yield chunk, self.see(chunk), labels[start : start + len(chunk)].to(chunk.device)
            start += len(chunk)


@dataclass
class Member:
    config: Config
    seed: int
    classes: list[str]
    class_sizes: list[int]  # in the data given, before any was held out
    trunk: Trunk
    head: Head
    trained: Bank
    outliers: Tensor | None  # their trunk features; empty where the branches part at the input
    # Calibration uses either images that were held out, or cross-fitting: `probes[k]` is a head that never saw fold k.
    held: Bank | None = None
    folds: np.ndarray | None = None
    probes: list[Head] = field(default_factory=list)
    levels: list[int] | None = None  # the curriculum's, per class
    temperature: float = 1.0
    scorer: Scorer = field(init=False)

    def __post_init__(self) -> None:
        self.reset_scorer()

    def reset_scorer(self) -> None:
        self.scorer = Scorer(self.config).to(self.trunk.device)

    @property
    def searches_images(self) -> bool:
        """Whether a verdict needs the training images' features, and not only the class means."""
        return self.config.score == "knn" or CLASSIFIERS[self.config.classifier].uses_images

    def lessons(self) -> Iterator[tuple[Head, Bank]]:
        """Each head and what it trains on."""
        yield self.head, self.trained
        for fold, probe in enumerate(self.probes):
            yield probe, self.trained.where(np.asarray(self.folds) != fold)

    def trials(self) -> Iterator[tuple[Head, Bank]]:
        """Heads, each with images that it did not train on."""
        if self.held is not None:
            yield self.head, self.held
        for fold, probe in enumerate(self.probes):
            yield probe, self.trained.where(np.asarray(self.folds) == fold)

    @torch.no_grad()
    def probabilities(self, head: Head, inputs: Tensor, seen: Evidence) -> Tensor:
        return (head.auxiliary(inputs, seen) / self.temperature).softmax(1)
