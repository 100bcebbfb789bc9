"""The images whose labels would raise balanced accuracy most: likely of a small class, in doubt, and varied."""

import numpy as np

from ltood.inference.model import Model
from ltood.workflows.reviewing.verdicts import Verdicts

OFFERED = 500
CANDIDATES = 5000
LEAST_DOUBT = 0.02


def teaching_order(model: Model, verdicts: Verdicts, among: np.ndarray) -> np.ndarray:
    """Chosen one by one. Each counts as a training image of its likely classes, and makes its like worth less."""
    among = among[verdicts.chances[among, 0] > 0]
    sizes, guesses = model.counts.astype(float), verdicts.guesses[among]
    chances = verdicts.chances[among] * np.sqrt(sizes[guesses])  # new images lean to the large classes too
    chances /= chances.sum(1, keepdims=True)
    ranked = np.sort(chances, 1)
    doubt = 1 - ranked[:, -1] + ranked[:, -2] + LEAST_DOUBT

    def worth(novelty: np.ndarray | float) -> np.ndarray:
        return (chances / sizes[guesses]).sum(1) * np.sqrt(doubt * novelty)

    best = np.argsort(-worth(1), kind="stable")[:CANDIDATES]
    among, guesses, chances, doubt = among[best], guesses[best], chances[best], doubt[best]
    features, novelty, chosen = verdicts.features[among], np.ones(len(among)), list[int]()
    for _ in range(min(OFFERED, len(among))):
        worths = worth(novelty)
        worths[chosen] = -1
        chosen.append(row := int(worths.argmax()))
        sizes[guesses[row]] += chances[row]
        novelty = np.minimum(novelty, 1 - features @ features[row]).clip(0)
    return among[chosen]
