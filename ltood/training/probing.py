"""Quick judgements of features on held-out images, with a classifier that needs no training."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ltood.gate.calibration import class_balanced_weights
from ltood.gate.whitening import TrunkSpace
from ltood.inference.metrics import class_averages
from ltood.inference.uncertainty import standard_error
from ltood.training.confidence import fit_softening

KEPT_MERIT = 0.9  # a change to the images keeps their labels if it leaves this share
COLLAPSED, CLEAR_FROM = 0.3, 5  # and if no class with this many images falls to this share of its own


class Marks(NamedTuple):
    """Per held-out image."""

    correct: np.ndarray
    merit: np.ndarray  # the mean of that and of the chance given to the true class, which is less noisy


class Probe:
    def __init__(self, trained_labels: Tensor, labels: Tensor, groups: np.ndarray) -> None:
        self.trained_labels, self.labels, self.groups = trained_labels, labels, groups
        self.weights = class_balanced_weights(labels.numpy(), trained_labels.bincount().numpy())

    def marks(self, trained: Tensor, *held: Tensor) -> list[Marks]:
        """For each version of the held-out images. The first sets the confidence."""
        space = TrunkSpace(trained.shape[1])
        centres = F.normalize(space.fit(trained, self.trained_labels))
        logits = [16 * F.normalize(space(features)) @ centres.T for features in held]
        softening = fit_softening(logits[0], self.labels, torch.from_numpy(self.weights).float())
        results = []
        for one in logits:
            correct = (one.argmax(1) == self.labels).numpy()
            chances = (one / softening).softmax(1).gather(1, self.labels[:, None])[:, 0].numpy()
            results.append(Marks(correct, (correct + chances) / 2))
        return results

    def accuracy(self, marks: Marks) -> float:
        return float(np.nanmean(self._by_class(marks.correct)))

    def gain(self, marks: Marks, baseline: Marks) -> float:
        return float(self.weights @ (marks.merit - baseline.merit))

    def clearly_worse(self, marks: Marks, baseline: Marks, factor: float = 1.0, errors: float = 2) -> bool:
        """By more than so many standard `errors`, and with `factor` times the baseline's shortfall."""
        gain = self.gain(marks, baseline)
        noise = standard_error(marks.merit - baseline.merit - gain, self.weights, self.groups)
        return -gain > max(errors * noise, (factor - 1) * self.weights @ (1 - baseline.merit))

    def keeps_labels(self, changed: Marks, plain: Marks) -> bool:
        before, after = self._by_class(plain.merit), self._by_class(changed.merit)
        clear = (self.labels.bincount(minlength=len(before)).numpy() >= CLEAR_FROM) & (before > 0.5)
        collapsed = (after < COLLAPSED * before)[clear].any()
        return bool(self.weights @ changed.merit >= KEPT_MERIT * self.weights @ plain.merit and not collapsed)

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        return class_averages(self.labels.numpy(), values, int(self.trained_labels.max()) + 1)
