"""The one training loop."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ltood import distributed, events, hardware
from ltood.config import Config
from ltood.errors import LtoodError
from ltood.saving.tensors import tensors_of
from ltood.streams import threaded_map
from ltood.training.batches import Batch, Batches
from ltood.training.checkpoint import Checkpoint, TrainingState, deferred_interrupt
from ltood.training.graphs import GraphedStep
from ltood.training.objective import Objective


def optimise(
    objective: Objective, trained: Iterable[nn.Parameter], task: str, checkpoint: Checkpoint | None = None
) -> None:
    """Train the parameters in `trained` on the objective's batches. No other parameter changes."""
    config, batches, device = objective.config, objective.batches, objective.branch.device
    trained = [weight for weight in trained if weight.requires_grad]
    graphed = device.type == "cuda" and _can_capture(objective)
    optimizer = _create_optimizer(objective, trained, graphed)
    average = WeightAverage(objective, trained, config.average)
    state = TrainingState(objective, optimizer, average.values)
    start = checkpoint.restore(state) if checkpoint else 0

    def learn(batch: Batch) -> Tensor:
        optimizer.zero_grad()
        with hardware.mixed_precision(device):
            loss = objective({name: value.to(device, non_blocking=True) for name, value in batch.items()})
        loss.backward()
        if objective.backbone is not None:
            distributed.sum_gradients(objective.backbone)
        optimizer.step()
        return loss.detach()

    run_step: Callable[[Batch], Tensor] = GraphedStep(learn, device) if graphed else learn
    with ExitStack() as stack:
        stack.enter_context(_training_only(objective, trained))
        stack.enter_context(distributed.synchronised_batch_norm(objective))
        interrupt = stack.enter_context(deferred_interrupt())
        for step, batch in events.track(_steps(objective, start), task, batches.steps, done=start):
            _set_rate(optimizer, rate_factor(config, step, batches))
            torch.default_generator.manual_seed(int(np.random.SeedSequence([batches.seed, step]).generate_state(1)[0]))
            loss = run_step(batch)
            average.update(step)
            last = step + 1 == batches.steps
            if last or interrupt.is_set() or (checkpoint and checkpoint.is_due()):
                if not loss.isfinite():
                    raise LtoodError(f"training diverged in {task}; lower the learning rate with --set lr=N")
                if checkpoint:
                    checkpoint.save(state, step + 1)
            if interrupt.is_set():
                raise KeyboardInterrupt
    average.apply()
    objective.eval().zero_grad()


def _steps(objective: Objective, start: int) -> Iterator[tuple[int, Batch]]:
    batches, on_gpu = objective.batches, objective.branch.device.type == "cuda"
    objective.train()
    for first in range(start - start % batches.per_epoch, batches.steps, batches.per_epoch):
        steps = range(max(first, start), min(first + batches.per_epoch, batches.steps))
        if first >= start:
            objective.before_epoch(first // batches.per_epoch)
        prefetch = on_gpu and objective.backbone is not None  # on a CPU it would only take a core from the step
        yield from zip(
            steps, threaded_map(batches.__getitem__, steps, 2) if prefetch else map(batches.__getitem__, steps)
        )


def rate_factor(config: Config, step: int, batches: Batches) -> float:
    """The share of the full learning rate at `step`."""
    if config.schedule == "epoch-cosine":
        step -= step % batches.per_epoch
    progress = step / batches.steps
    warming = min(1.0, (step + 1) / max(1.0, config.warmup * batches.steps))
    if config.schedule == "step":
        return warming * 0.1 ** ((progress >= 0.6) + (progress >= 0.8))
    return warming * (1 + math.cos(math.pi * progress)) / 2


def _can_capture(objective: Objective) -> bool:
    """A graph repays its capture where a backbone trains, and needs fixed shapes and an optimiser that supports it."""
    plain = objective.augmenter.fixed_shapes and objective.config.optimizer != "sgd" and distributed.size() == 1
    return plain and objective.backbone is not None


def _create_optimizer(objective: Objective, trained: list[nn.Parameter], graphed: bool) -> torch.optim.Optimizer:
    config = objective.config
    in_backbone = set() if objective.backbone is None else set(objective.backbone.parameters())
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for weight in trained:
        rate = (config.backbone_lr or config.lr) if weight in in_backbone else config.lr
        exempt = config.optimizer == "adamw" and weight.ndim < 2  # the published Adam and SGD recipes decay everything
        groups.setdefault((rate, 0.0 if exempt else config.weight_decay), []).append(weight)
    settings: list[dict[str, Any]] = [
        # A captured step reads its rate from the device.
        {
            "params": weights,
            "lr": weights[0].new_tensor(rate) if graphed else rate,
            "full_lr": rate,
            "weight_decay": decay,
        }
        for (rate, decay), weights in groups.items()
    ]
    if config.optimizer == "sgd":
        return torch.optim.SGD(settings, momentum=0.9, nesterov=True)
    kind = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
    return kind(settings, fused=True, capturable=graphed)


def _set_rate(optimizer: torch.optim.Optimizer, factor: float) -> None:
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(group["full_lr"] * factor)
        else:
            group["lr"] = group["full_lr"] * factor


@contextmanager
def _training_only(objective: Objective, trained: list[nn.Parameter]) -> Iterator[None]:
    others = {weight for weight in objective.parameters() if weight.requires_grad} - set(trained)
    for weight in others:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in others:
            weight.requires_grad_(True)


class WeightAverage:
    """θ̄ ← m θ̄ + (1 - m) θ with m = min(decay, (1 + t)/(10 + t)), over the weights and BatchNorm's statistics."""

    def __init__(self, module: nn.Module, trained: list[nn.Parameter], decay: float) -> None:
        statistics = [value for name, value in tensors_of(module).items() if ".running_" in f".{name}"]
        self.decay = decay
        self.live = [weight.detach() for weight in trained] + statistics if decay else []
        self.values = [value.clone() for value in self.live]

    def update(self, step: int) -> None:
        if self.decay:
            torch._foreach_lerp_(self.values, self.live, 1 - min(self.decay, (1 + step) / (10 + step)))

    def apply(self) -> None:
        for live, value in zip(self.live, self.values):
            live.copy_(value)
