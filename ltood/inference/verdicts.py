"""What scoring takes and gives: its options, and one result per input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ltood.data.grids import TableSource
from ltood.gate.rates import DEFAULT_KEEP
from ltood.inference import priors
from ltood.inference.restriction import Only
from ltood.storage.results import Row


@dataclass(frozen=True)
class Result:
    """The verdict on one input."""

    path: str | None  # None for an image or an array
    status: Literal["known", "unknown", "error"]
    label: str | None = None
    confidence: float | None = None
    ood_score: float | None = None
    p_value: float | None = None
    error: str | None = None
    note: str | None = None
    alternatives: tuple[tuple[str, float], ...] = ()  # the next labels and their probabilities
    candidates: tuple[str, ...] = ()
    review: bool | None = None  # whether a person must look at it
    name: str | None = None  # the finest in the taxonomy that is sure enough
    rank: str | None = None
    group: str | None = None


@dataclass
class Judged:
    """A verdict on its way through the steps of scoring."""

    result: Result
    probabilities: np.ndarray | None = None  # for an even mix of all classes
    digest: str = ""
    features: np.ndarray | None = None  # see Predictor.description


@dataclass(frozen=True)
class Options:
    keep: float = DEFAULT_KEEP
    prior: priors.Prior = "uniform"
    top: int = 1
    coverage: float | None = None
    views: int = 1
    max_error: float | None = None
    pass_class: str | None = None
    taxonomy: TableSource | None = None
    only: Only | None = None
    group_by: str | None = None

    @property
    def adapts(self) -> bool:
        """Whether an image's label depends on the other images in the run."""
        return self.prior in ("estimate", "online") or self.group_by is not None


def columns_for(options: Options) -> list[str]:
    extra = [f"{name}_{rank}" for rank in range(2, options.top + 1) for name in ("label", "confidence")]
    added = {"candidates": options.coverage, "review": options.max_error, "name": options.taxonomy}
    added |= {"rank": options.taxonomy, "group": options.group_by}
    extra += [column for column, option in added.items() if option is not None]
    return ["path", "status", "label", "confidence", "ood_score", "p_value", "error", "note", *extra]


def to_row(result: Result, columns: Sequence[str]) -> Row:
    cells = vars(result) | {"candidates": list(result.candidates)}
    for rank, (label, confidence) in enumerate(result.alternatives, 2):
        cells |= {f"label_{rank}": label, f"confidence_{rank}": confidence}
    return {name: cells.get(name) for name in columns}
