"""Near-duplicates, likely wrong labels and strays, from a frozen backbone's features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ltood.config import TRUNK_KEYS
from ltood.data.intensity import learn_decoding
from ltood.data.labelled import Example
from ltood.errors import LtoodError
from ltood.gate.scorer import rarity_slope
from ltood.gate.search import FaissSearch
from ltood.network.backbone import create_backbone
from ltood.network.feature_trunk import FeatureTrunk
from ltood.system.device import seeded
from ltood.training.relating import related
from ltood.training.settings import resolve
from ltood.workflows.running import running

COPY_CORRELATION = 0.995
WRONG_LABEL_MARGIN = 2.0  # in robust standard deviations of images' similarity to their own class
STRAY_DISTANCE = 4.0
BELIEVED = 0.7  # how often the nearest class mean must be right about a class, for it to question a label


class WrongLabel(NamedTuple):
    path: str
    label: str
    suggestion: str


@dataclass(frozen=True)
class Suspects:
    """The surest come first."""

    duplicates: list[tuple[str, str]]
    wrong_labels: list[WrongLabel]
    strays: list[Example]
    unjudged: list[str]  # classes that are mistaken too often for doubts about them to be listed


def find_suspects(sketches: Mapping[Example, np.ndarray], settings: Mapping[str, Any], device: str | None) -> Suspects:
    examples, config = list(sketches), resolve("fast", settings, with_outliers=False)
    if other := [key for key in settings if key not in TRUNK_KEYS or not config.frozen]:
        raise LtoodError(f"{other[0]} has no effect on inspect; it takes backbone, weights, image_size and resize")
    with running(device) as chosen, seeded(0):
        trunk, unreadable = (
            FeatureTrunk.of(create_backbone(config), config, chosen, learn_decoding(examples)),
            dict[str, str](),
        )
        images = trunk.read(examples, unreadable, "Embedding images")
    examples, classes = [one for one in examples if one.path not in unreadable], images.classes()
    features = images.inputs[:]
    units = related(images, features, config.weights != "random").units()
    pairs = near_duplicates(features, np.stack([sketches[one] for one in examples]))
    wrong, strays, unjudged = misfits(features, images.labels(classes), torch.from_numpy(units))
    return Suspects(
        [(examples[one].path, examples[other].path) for one, other in pairs],
        [WrongLabel(examples[row].path, examples[row].label, classes[label]) for row, label in wrong],
        [examples[row] for row in strays],
        [classes[label] for label in unjudged],
    )


def near_duplicates(features: Tensor, sketches: np.ndarray) -> list[tuple[int, int]]:
    """Features propose pairs and pixels confirm them, since two pictures of one thing have close features too."""
    points = F.normalize(features)
    shapes = torch.from_numpy(sketches).flatten(1).float()
    shapes = F.normalize(shapes - shapes.mean(1, keepdim=True))
    rows, best, partners = (
        torch.arange(len(points)),
        torch.zeros(len(points)),
        torch.zeros(len(points), dtype=torch.long),
    )
    for column in FaissSearch.of(points)(points, 8)[1].T:  # each copy is listed once, with its closest earlier image
        correlations = (shapes * shapes[column]).sum(1) * (column < rows)
        partners, best = torch.where(correlations > best, column, partners), torch.maximum(best, correlations)
    return [(int(partners[row]), row) for row in best.argsort(descending=True).tolist() if best[row] > COPY_CORRELATION]


class Misfits(NamedTuple):
    wrong: list[tuple[int, int]]  # rows that are typical of another class and not of their own, with that class
    strays: list[int]  # rows unlike any class
    unjudged: list[int]  # classes on whose account some rows are not among the wrong


def misfits(features: Tensor, labels: Tensor, units: Tensor | None = None) -> Misfits:
    """Compare each image with the class means.

    An image is compared with its class's mean without it and the images related to it, which share its number in
    `units`. Class size is allowed for as in the gate. An image with no others to compare with is never flagged.
    """
    points, counts = F.normalize(features - features.mean(0)), labels.bincount()
    sums = points.new_zeros(len(counts), points.shape[1]).index_add_(0, labels, points)
    keys = torch.arange(len(labels)) if units is None else units * len(counts) + labels
    _, cells, sizes = keys.unique(return_inverse=True, return_counts=True)
    others = sums[labels] - points.new_zeros(len(sizes), points.shape[1]).index_add_(0, cells, points)[cells]
    number = counts[labels] - sizes[cells]
    judged = number > 0
    if judged.sum() < 10 or len(counts) < 2:
        return Misfits([], [], [])
    own, rarity = F.cosine_similarity(points, others), 1 / number.clamp_min(1)
    own = own + rarity * rarity_slope(own[judged], rarity[judged], judged[judged] / judged.sum())

    cosines, classes = FaissSearch.of(F.normalize(sums))(points, 2)
    second = (classes[:, :1] == labels[:, None]).long()
    rivals, rival = classes.gather(1, second)[:, 0], 1 - cosines.gather(1, second)[:, 0] / 2
    middle = own[judged].median()
    spread = (1.4826 * (own[judged] - middle).abs().median()).clamp_min(0.03)
    margin = (rival - own) / spread
    typical = (middle - rival) / spread < (margin / 4).clamp_min(2.5)  # the clearer the margin, the more leeway
    wrong = judged & typical & (margin > WRONG_LABEL_MARGIN)
    blamed = _not_believed(labels, torch.where(judged & (margin > 0), rivals, labels))
    distance = (middle - torch.maximum(own, rival)) / spread
    # With one other image in the class, nothing says which of the two is the stray.
    stray = (number > 2) & (distance > STRAY_DISTANCE)
    believed = wrong & (blamed < 0)
    return Misfits(
        [(row, int(rivals[row])) for row in margin.argsort(descending=True).tolist() if believed[row]],
        [row for row in distance.argsort(descending=True).tolist() if stray[row]],
        blamed[wrong & ~believed].unique().tolist(),
    )


def _not_believed(labels: Tensor, guesses: Tensor) -> Tensor:
    """For each guess, the class that is too often mistaken for the guess to count against a label, or -1.

    The guessed class must be found, and guessed rightly, most of the time. And the image must be an exception: few
    others with its label are taken for that class.
    """
    counts = labels.bincount()
    right, guessed = (rows.bincount(minlength=len(counts)) for rows in (labels[guesses == labels], guesses))
    reliable = right + 1 >= BELIEVED * (torch.maximum(counts, guessed) + 1)
    _, pairs, sizes = (labels * len(counts) + guesses).unique(return_inverse=True, return_counts=True)
    exception = sizes[pairs] <= ((1 - BELIEVED) * counts[labels]).clamp_min(2)
    return torch.where(reliable[guesses], torch.where(exception, -1, labels), guesses)
