"""Helpers for the benchmark scripts."""

import csv
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from ltood.data.labelled import Example, read_labelled
from ltood.system.device import Hardware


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


def tune_as_a_cpu_would() -> None:
    """Give `auto` a CPU's sizes, batches and steps on any device."""
    mock.patch("ltood.training.search.Hardware", lambda _: Hardware(torch.device("cpu"))).start()


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    return clock() - start


def run_ltood(*words: object, status: int = 0, **environment: object) -> tuple[float, float]:
    """Seconds and peak megabytes of one command, on Linux."""
    # Measured from a small parent, since a process starts with its parent's peak.
    watcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode;"
        "print(code, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", watcher, sys.executable, "-m", "ltood", *map(str, words)]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    code, taken, memory = map(float, done.stdout.split())
    if code != status:
        raise RuntimeError(done.stderr)
    return taken, memory


def print_header(*columns: str) -> None:
    print_row(columns)
    print("|---" * len(columns) + "|")


def print_row(cells: Sequence[object]) -> None:
    """A Markdown row. Floats are shares, printed in percent."""
    text = ("-" if cell != cell else f"{100 * cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(text) + " |", flush=True)
