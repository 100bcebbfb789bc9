"""The piles that the images are sorted into. An image may be in several."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ltood.inference.model import Model
from ltood.workflows.discover import discover
from ltood.workflows.reviewing.verdicts import Verdicts
from ltood.workflows.suspects import Suspects

PileKind = Literal[
    "teach", "marked", "wrong", "misfits", "copies", "group", "strays", "class", "unreadable", "labelled", "discarded",
    "similar",
]  # fmt: skip


class Claim(NamedTuple):
    """What the page says of an image."""

    label: str | None  # what confirming it would record
    suggestion: str | None = None
    confidence: float | None = None


@dataclass(frozen=True)
class Pile:
    kind: PileKind
    images: np.ndarray  # in the order to show
    name: str = ""  # of its class or group
    like: str | None = None  # the class whose training images go beside it
    claims: Mapping[int, Claim] = field(default_factory=dict)  # in place of the model's

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.name}"


def piles_of(model: Model, verdicts: Verdicts, given: int, keep: float) -> Iterator[Pile]:
    """The piles of the first `given` images, from the model's verdicts."""
    rows = verdicts.rows[:given]

    def least_sure_first(images: Sequence[int]) -> np.ndarray:
        return np.array(sorted(images, key=lambda image: rows[image]["confidence"]), np.int64)

    by_status, by_label = defaultdict(list), defaultdict(list)
    for image, row in enumerate(rows):
        by_status[row["status"]].append(image)
        if row["status"] == "known":
            by_label[row["label"]].append(image)
    yield Pile("marked", least_sure_first([image for image in by_status["known"] if rows[image].get("review")]))
    if unknown := {rows[image]["path"]: image for image in by_status["unknown"]}:
        for group in discover(model, list(unknown), keep=keep).groups:
            yield Pile("group", np.array([unknown.pop(path) for path in group.paths]), group.name, group.nearest_class)
        yield Pile("strays", np.array(sorted(unknown.values(), key=lambda image: -rows[image]["ood_score"]), np.int64))
    for label in sorted(by_label, key=str.casefold):
        yield Pile("class", least_sure_first(by_label[label]), label, label)
    yield Pile("unreadable", np.array(by_status["error"], np.int64))


def suspect_piles(
    suspects: Suspects, labels: Mapping[str, str], enrol: Callable[[Iterable[str]], list[int]]
) -> Iterator[Pile]:
    """`labels` are by path, and `enrol` gives paths their numbers."""
    found: dict[PileKind, dict[str, str | None]] = {
        "wrong": {one.path: one.suggestion for one in suspects.wrong_labels},
        "misfits": dict.fromkeys(one.path for one in suspects.strays),
        "copies": dict.fromkeys(path for pair in suspects.duplicates for path in pair),
    }
    for kind, suggestions in found.items():
        claims = dict(zip(enrol(suggestions), (Claim(labels[path], other) for path, other in suggestions.items())))
        yield Pile(kind, np.array(list(claims), np.int64), claims=claims)
