"""What `add` or `edit` changed, measured on the images that both models held out."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ltood.inference.model import Model


class ClassChange(NamedTuple):
    name: str
    images_before: int
    images_after: int
    accuracy_before: float | None  # None where no image was held out both times
    accuracy_after: float | None


@dataclass(frozen=True)
class Changes:
    classes: list[ClassChange]  # those whose images changed first, then by the change in accuracy
    images: int  # held out both times
    accuracy_before: float | None  # balanced, against the new labels
    accuracy_after: float | None
    within_noise: bool  # they differ, but by under two standard errors


def changes(old: Model, new: Model) -> Changes:
    (labels_before, guesses_before), (labels, guesses) = _held_out(old), _held_out(new)
    became = defaultdict[str, set[str]](set)
    for digest in labels.keys() & labels_before.keys():
        became[labels_before[digest]].add(labels[digest])
    renamed = {name: min(now) for name, now in became.items() if len(now) == 1}

    hits = defaultdict[str, list[tuple[bool, bool]]](list)
    for digest in guesses.keys() & guesses_before.keys():
        label, before = labels[digest], guesses_before[digest]
        hits[label].append((renamed.get(before, before) == label, guesses[digest] == label))
    accuracies = {name: np.mean(pairs, 0).tolist() for name, pairs in sorted(hits.items())}
    sizes_before, sizes = (Counter(dict(zip(model.classes, model.counts.tolist()))) for model in (old, new))
    rows = [
        ClassChange(name, sizes_before[name], sizes[name], *accuracies.get(name, (None, None)))
        for name in sorted(sizes_before | sizes)
    ]
    rows.sort(key=lambda row: (row[1] == row[2], -abs((row.accuracy_after or 0) - (row.accuracy_before or 0))))
    overall = np.mean(list(accuracies.values()), 0).tolist() if accuracies else (None, None)
    # If the models are equally good, each image that only one of them names rightly is a coin toss.
    variance = sum(sum(was != now for was, now in pairs) / len(pairs) ** 2 for pairs in hits.values())
    gap = abs(sum(after - before for before, after in accuracies.values()))
    return Changes(rows, sum(map(len, hits.values())), overall[0], overall[1], 0 < gap < 2 * variance**0.5)


def _held_out(model: Model) -> tuple[dict[str, str], dict[str, str]]:
    """By digest: every image's label, and the label that each held-out image was given."""
    split = model.members[0].record.split
    parts = [part for part in (split.trained, split.held) if part]
    labels = {digest: one.label for part in parts for digest, one in zip(part.digests, part.examples)}
    return labels, {
        digest: model.classes[k] for digest, k in zip(split.held_out_digests(), model.calibration.predicted)
    }
