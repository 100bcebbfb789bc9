"""A training step replayed as one CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

from ltood import events
from ltood.errors import first_line
from ltood.training.batches import Batch

WARM_UP_STEPS = 3
NO_GRAPH = "Training goes on more slowly, without a CUDA graph"


class GraphedStep:
    """Runs the first steps as they are, which creates the optimiser's state, then captures one and replays it.

    If the capture fails, the later steps run as they are too.
    """

    def __init__(self, learn: Callable[[Batch], Tensor], device: torch.device) -> None:
        self.learn, self.device = learn, device
        self.stream = torch.cuda.Stream(device)
        self.graph: torch.cuda.CUDAGraph | None = None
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
        if self.calls == WARM_UP_STEPS + 1:
            self._capture()  # which records a step without running it
        if self.graph is not None:
            self.graph.replay()
            return self.loss
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            loss = self.learn(self.inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        return loss

    def _capture(self) -> None:
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self.device.index]
        random_state = generator.clone_state()
        try:
            # A failed capture restores neither the current stream nor the generator.
            with (
                torch.cuda.stream(self.stream),
                torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"),
            ):
                self.loss = self.learn(self.inputs)
            self.graph = graph
        except RuntimeError as error:
            generator.graphsafe_set_state(random_state)
            events.warn(f"{NO_GRAPH}: {first_line(error.__context__ or error)}")
