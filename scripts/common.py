"""Helpers for the benchmark scripts."""

import csv
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from ltood.data.labelled import Example, read_labelled


def by_class(data: Path, rng: np.random.Generator) -> dict[str, list[Example]]:
    """Each class's examples, shuffled."""
    examples, classes = read_labelled(data.resolve()), defaultdict(list)
    for row in rng.permutation(len(examples)):
        classes[examples[row].label].append(examples[row])
    return dict(sorted(classes.items()))


def write_labels(file: Path, examples: Iterable[Example]) -> Path:
    with open(file, "w", newline="", encoding="utf-8") as out:
        csv.writer(out).writerows([Example._fields, *examples])
    return file


def parse_variant(text: str) -> dict[str, str]:
    """'loss=ce,sampler=class' as settings."""
    return dict(pair.split("=", 1) for pair in text.split(",") if pair)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def print_header(*columns: str) -> None:
    print_row(columns)
    print("|---" * len(columns) + "|")


def print_row(cells: Sequence[object]) -> None:
    """A Markdown row. Floats are shares, printed in percent."""
    text = ("-" if cell != cell else f"{100 * cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(text) + " |", flush=True)
