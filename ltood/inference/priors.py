"""The class mix of the images being scored. A model's probabilities assume an even one."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ltood.data.files import StrPath
from ltood.data.tables import clean_name, open_table
from ltood.errors import LtoodError, nearest, some

Prior = StrPath | Mapping[str, float]
NAMED = ("uniform", "train", "estimate", "online")
PSEUDO_COUNT = 2.0  # a Dirichlet prior with a = 3: no class is ever ruled out
TRUST = 0.85  # an estimated mix also holds the model's own leanings, so it is not applied in full
ONLINE_MEMORY = 5000  # images


def adjust(probabilities: np.ndarray, mix: np.ndarray) -> np.ndarray:
    """p'_k ∝ p_k q_k."""
    weighted = np.maximum(probabilities, 1e-30) * mix
    return weighted / weighted.sum(-1, keepdims=True)


def estimate_mix(probabilities: np.ndarray) -> np.ndarray:
    """The most probable mix under a Dirichlet prior, by EM. Šulc and Matas, "Improving CNN Classifiers by Estimating
    Test-Time Priors", 2019. `probabilities` is read in pieces, so it may be a file."""
    images, classes = probabilities.shape
    mix, step = np.full(classes, 1 / classes), max(1, 2**20 // classes)
    for _ in range(100):
        counts = np.full(classes, PSEUDO_COUNT)
        for start in range(0, images, step):
            counts += adjust(probabilities[start : start + step], mix).sum(0)
        previous, mix = mix, counts / counts.sum()
        if np.abs(mix - previous).sum() < 1e-4:
            break
    return mix


def tempered(mix: np.ndarray) -> np.ndarray:
    """q'_k ∝ q_k^TRUST: a step back towards an even mix."""
    return mix**TRUST / (mix**TRUST).sum()


class OnlineMix:
    """Judges each image by the mix of those before it. Old images fade, so the mix may drift."""

    def __init__(self, classes: int) -> None:
        self.counts = np.zeros(classes)
        self.memory = max(ONLINE_MEMORY, 20 * classes)

    def adjust(self, probabilities: np.ndarray, learn: bool = True) -> np.ndarray:
        adjusted = adjust(probabilities, self.counts + PSEUDO_COUNT)
        if learn:
            self.counts = self.counts * (1 - 1 / self.memory) + adjusted
        return adjusted


def given_mix(prior: Prior, classes: Sequence[str]) -> np.ndarray:
    """The mix in a mapping, or in a table of label,weight rows."""
    name = "the prior" if isinstance(prior, Mapping) else str(prior)
    weights = {clean_name(key): value for key, value in prior.items()} if isinstance(prior, Mapping) else _read(prior)
    faults = {
        "labels that the model does not have": sorted(set(weights) - set(classes)),
        "negative or non-finite weights for": [
            label for label, weight in weights.items() if not 0 <= weight < math.inf
        ],
        "no weight for": [label for label in classes if label not in weights],
    }
    if found := [f"{fault}: {some(labels)}" for fault, labels in faults.items() if labels]:
        raise LtoodError(f"{name} has {'; '.join(found)}; give every class a weight of 0 or more")
    mix = np.array([weights[label] for label in classes], float)
    if not mix.any():
        raise LtoodError(f"every weight in {name} is 0; give at least one class a positive weight")
    return mix / mix.sum()


def _read(file: StrPath) -> dict[str, float]:
    if not Path(file).is_file():
        raise LtoodError(
            f"the prior '{file}' is not a file or one of {some(NAMED)}; did you mean '{nearest(file, NAMED)}'?"
        )
    table, labels, weights = open_table(file, ("label", "weight")), dict[str, int](), {}
    for number, cells in table.rows(("label", "weight")):
        if labels.setdefault(label := clean_name(cells["label"]), number) != number:
            raise LtoodError(f"{file}, row {number}: '{label}' has a weight already; keep one")
        weights[number] = cells["weight"]
    return dict(zip(labels, table.numbers(weights)))
