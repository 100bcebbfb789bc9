"""What ltood will use on this machine, and a trial of it."""

import os
import platform
import tempfile
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ltood import events
from ltood.data.cache import cache_file
from ltood.gate.search import faiss_has_gpu
from ltood.inference.model import Model
from ltood.system.cores import cpu_quota
from ltood.system.device import Hardware, worker_count
from ltood.training.graphs import NO_GRAPH
from ltood.version import VERSION
from ltood.workflows import demo
from ltood.workflows.running import load, running

LIBRARIES = ("torch", "timm", "faiss", "numpy", "PIL")
EPOCHS = 10
LEAST_ACCURACY, MOST_BEHIND, LEAST_AGREEMENT = 0.7, 0.15, 0.95


class Check(NamedTuple):
    name: str
    found: str
    passed: bool


@dataclass(frozen=True)
class Diagnosis:
    facts: list[tuple[str, str, str]]  # the topic, what ltood will use, and why
    checks: list[Check]


def diagnose(device: str | None = None) -> Diagnosis:
    notes: list[str] = []

    def listen(event: events.Progress | events.Note) -> None:
        if isinstance(event, events.Note):
            notes.append(event.text)

    with running(device, listen) as chosen:
        facts = _facts(Hardware(chosen), "you asked for it" if device else " ".join(notes))
        with tempfile.TemporaryDirectory() as folder:
            checks = _trial(chosen, Path(folder))
    if Hardware(chosen).gpu:
        failures = [note for note in notes if note.startswith(NO_GRAPH)]
        checks.append(Check("the step runs as a CUDA graph", failures[0] if failures else "yes", not failures))
    return Diagnosis(facts, checks)


def _facts(hardware: Hardware, why_device: str) -> list[tuple[str, str, str]]:
    libraries = ", ".join(f"{name} {import_module(name).__version__}" for name in LIBRARIES)
    with worker_count() as workers:
        threads = os.environ.get("OMP_NUM_THREADS")
        why = f"OMP_NUM_THREADS is {threads}" if threads else "all that it may use"
        cores = ("cores", str(workers), "the CPU quota" if workers == cpu_quota() else why)
    on_gpu = hardware.gpu and faiss_has_gpu()
    return [
        ("versions", f"ltood {VERSION}, Python {platform.python_version()}, {libraries}", ""),
        ("device", hardware.name, why_device or ("it passed a trial" if hardware.gpu else "torch finds no GPU")),
        ("number format", *hardware.formats()),
        cores,
        ("index", "on the GPU" if on_gpu else "on the CPU", "FAISS cannot use this GPU" * (hardware.gpu > on_gpu)),
        ("cache", str(cache_file()), "LTOOD_CACHE_DIR" if os.environ.get("LTOOD_CACHE_DIR") else "the usual place"),
    ]


def _trial(device: torch.device, folder: Path) -> list[Check]:
    """Train the demo's network on `device`, and compare its scoring and its training with the CPU's."""
    demo.write_digits(folder)

    def trained(on: torch.device) -> tuple[Model, float]:
        model = demo.train_on_digits(folder, f"model-{on.type}", {"epochs": EPOCHS}, str(on))
        return model, model.evaluate(folder / "test").balanced_accuracy

    model, accuracy = trained(device)
    checks = [Check("a small network learns digits", f"{accuracy:.0%} right", accuracy >= LEAST_ACCURACY)]
    if Hardware(device).gpu:
        reference = trained(torch.device("cpu"))[1]
        checks.append(Check("as well as on the CPU", f"{reference:.0%} there", accuracy >= reference - MOST_BEHIND))
    ours, theirs = (one.score([folder / "test", folder / "unknown"]) for one in (model, load(model, "cpu")))
    same = float(np.mean([(one.status, one.label) == (other.status, other.label) for one, other in zip(ours, theirs)]))
    return [*checks, Check("saved, it gives the same verdicts on the CPU", f"{same:.1%}", same >= LEAST_AGREEMENT)]
