"""Saving a run between two steps, as safetensors."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from ltood.errors import LtoodError, first_line
from ltood.storage.atomic import write_file
from ltood.storage.tensors import fill, prefixed, tensors_of, to_bytes, under
from ltood.system import distributed

SECONDS_BETWEEN_SAVES = 60


class TrainingState(NamedTuple):
    module: nn.Module
    optimizer: torch.optim.Optimizer
    averages: list[Tensor]


class Checkpoint:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.saved_at = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self.saved_at > SECONDS_BETWEEN_SAVES

    def save(self, state: TrainingState, step: int) -> None:
        if distributed.is_writer():
            tensors = {"step": torch.tensor(step), **prefixed("module", tensors_of(state.module))}
            tensors |= {f"average.{number}": value for number, value in enumerate(state.averages)}
            for number, values in state.optimizer.state_dict()["state"].items():
                tensors |= prefixed(f"optimizer.{number}", values)
            write_file(self.file, to_bytes(tensors))
        self.saved_at = time.monotonic()

    def restore(self, state: TrainingState) -> int:
        """Load what was saved, if anything, and return the number of steps done."""
        if not self.file.exists():
            return 0
        try:
            tensors = safetensors.torch.load(self.file.read_bytes())
            fill(state.module, under("module", tensors))
            for number, value in enumerate(state.averages):
                value.copy_(tensors[f"average.{number}"])
            weights = [weight for group in state.optimizer.param_groups for weight in group["params"]]
            moments = {
                # The fused optimisers need each moment laid out in memory like its weight.
                number: {
                    name: torch.empty_like(weight).copy_(value) if value.shape == weight.shape else value
                    for name, value in under(f"optimizer.{number}", tensors).items()
                }
                for number, weight in enumerate(weights)
            }
            saved = {number: values for number, values in moments.items() if values}
            state.optimizer.load_state_dict(state.optimizer.state_dict() | {"state": saved})
            return int(tensors["step"])
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise LtoodError(f"the checkpoint {self.file} is damaged: {first_line(error)}; delete it") from error


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag, so that the step ends and can be saved. A second one acts at once."""
    requested = threading.Event()
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield requested
        return

    def request(*_: object) -> None:
        requested.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, request)
    try:
        yield requested
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if requested.is_set():
        raise KeyboardInterrupt
