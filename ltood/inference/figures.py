"""What an evaluation holds, as `eval --json` writes it."""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from ltood.inference.counts import Count

HISTOGRAM_BINS = 40


class Group(BaseModel):
    """Means over the classes of one size group that have test images."""

    classes: int
    accuracy: float
    rejected: float
    coverage: float | None = None
    set_size: float | None = None


class ClassResult(BaseModel):
    name: str
    training_images: int
    test_images: int
    test_groups: int | None = None  # sets of related images
    accuracy: float
    accuracy_interval: tuple[float, float] | None = None
    rejected: float


class OperatingPoint(BaseModel):
    tpr: float
    fpr: float
    accuracy: float | None  # among the known images still accepted
    coverage: float  # the share of known images still accepted
    keep: float | None = None  # the --keep that sets this threshold


class Detection(BaseModel):
    images: int
    auroc: float
    aupr: float
    caught: float  # by the model's own threshold
    fpr95_known_rejected: float  # when 95% of unknown images are caught
    fpr95_unknown_accepted: float  # when 95% of known images are accepted
    at_tpr: dict[str, OperatingPoint]
    at_fpr: dict[str, OperatingPoint]
    curve: list[tuple[float, float]]


class Histogram(BaseModel):
    edges: list[float]
    counts: dict[str, list[int]]
    threshold: float | None

    @classmethod
    def of(cls, scores: dict[str, np.ndarray], threshold: float) -> "Histogram":
        edges = np.histogram_bin_edges(np.concatenate(list(scores.values())).astype(float), HISTOGRAM_BINS)
        counts = {name: np.histogram(values, edges)[0].tolist() for name, values in scores.items()}
        return cls(edges=edges.tolist(), counts=counts, threshold=threshold if np.isfinite(threshold) else None)


class Confusion(BaseModel):
    """Images by true class, in rows, and by label. A last column holds the labels that are not shown, if any."""

    classes: list[str]
    images: list[list[int]]


class Review(BaseModel):
    """Under the class mix in force."""

    max_error: float
    pass_class: str | None
    marked: float | None  # of the accepted images
    error: float | None = None  # wrong labels among the unmarked; with a class to pass, other classes' that escape
    passed: float | None = None  # of that class's images, unmarked


class ReviewCost(BaseModel):
    max_error: float
    prior: str
    marked: float  # of the accepted images


class Naming(BaseModel):
    named: float | None  # the share of images that get a name
    right: float | None  # of those names, where the taxonomy has the true class


class Rank(Naming):
    rank: str
    accuracy: float | None  # of the label's name at this rank, where the true class has one


class GroupVerdicts(BaseModel):
    """Each specimen, track or burst counts once."""

    groups: int
    accuracy: float | None
    rejected: float | None


class Evaluation(BaseModel):
    """Shares are from 0 to 1. Accuracy counts every known image, accepted or not."""

    kind: Literal["ltood-evaluation"] = "ltood-evaluation"
    keep: float
    images: int
    accuracy: float
    balanced_accuracy: float
    balanced_accuracy_interval: tuple[float, float] | None = None  # 90%
    unmeasured_classes: list[str] = []  # with too few independent held-out images
    estimated_catch: float | None = None  # of new classes' images, from leaving known classes out
    top_accuracy: dict[int, float] = {}
    rejected: float  # mean over classes
    rejected_rarest_third: float | None
    coverage: float | None = None
    set_size: float | None = None
    groups: dict[str, Group | None]
    classes: list[ClassResult]
    confusions: list[tuple[str, str, int]]  # true label, given label, images
    confusion_matrix: Confusion | None = None
    calibration_error: float
    reliability: list[tuple[int, float, float]]  # images, confidence, accuracy
    histogram: Histogram
    ood: dict[str, Detection] = {}
    galleries: dict[str, list[tuple[str, str]]] = {}  # path, caption
    estimated_counts: dict[str, float] = {}
    counts: dict[str, Count] = {}  # the same, with intervals
    review: Review | None = None
    review_costs: list[ReviewCost] = []
    ranks: list[Rank] = []
    names: dict[str, Naming] = {}  # for the known images, and for each unknown set
    group_verdicts: GroupVerdicts | None = None
    unreadable: dict[str, str] = {}
