"""A training step replayed as one CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

from ltood.training.batches import Batch

WARM_UP_STEPS = 3


class GraphedStep:
    """Runs the first steps as they are, which creates the optimiser's state, then captures one and replays it."""

    def __init__(self, learn: Callable[[Batch], Tensor], device: torch.device) -> None:
        self.learn, self.device = learn, device
        self.stream = torch.cuda.Stream(device)
        self.graph = torch.cuda.CUDAGraph()
        self.inputs: Batch = {}
        self.calls = 0
        self.loss = torch.zeros(())

    def __call__(self, batch: Batch) -> Tensor:
        self.inputs = self.inputs or {
            name: torch.empty_like(value, device=self.device) for name, value in batch.items()
        }
        for name, value in batch.items():
            self.inputs[name].copy_(value, non_blocking=True)
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                loss = self.learn(self.inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
            return loss
        if self.calls == WARM_UP_STEPS + 1:
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.loss = self.learn(self.inputs)
        self.graph.replay()  # capturing records a step without running it
        return self.loss
