"""What scoring takes and gives: its options, and one result per input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ltood.gate.rates import DEFAULT_KEEP
from ltood.inference import priors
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


@dataclass(frozen=True)
class Options:
    keep: float = DEFAULT_KEEP
    prior: priors.Prior = "uniform"
    top: int = 1
    coverage: float | None = None
    views: int = 1

    @property
    def adapts(self) -> bool:
        """Whether an image's label depends on the other images in the run."""
        return self.prior in ("estimate", "online")


def columns_for(options: Options) -> list[str]:
    extra = [f"{name}_{rank}" for rank in range(2, options.top + 1) for name in ("label", "confidence")]
    sets = ["candidates"] * (options.coverage is not None)
    return ["path", "status", "label", "confidence", "ood_score", "p_value", "error", "note", *extra, *sets]


def to_row(result: Result, columns: Sequence[str]) -> Row:
    cells = vars(result) | {"candidates": list(result.candidates)}
    for rank, (label, confidence) in enumerate(result.alternatives, 2):
        cells |= {f"label_{rank}": label, f"confidence_{rank}": confidence}
    return {name: cells.get(name) for name in columns}


def result_from_json(fields: dict[str, Any]) -> Result:
    lists: dict[str, Any] = {
        "alternatives": tuple(map(tuple, fields["alternatives"])),
        "candidates": tuple(fields["candidates"]),
    }
    return Result(**fields | lists)
