"""The one training loop."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from ltood import events
from ltood.errors import LtoodError
from ltood.system import distributed
from ltood.system.device import Hardware
from ltood.system.streams import threaded_map
from ltood.training.batches import Batch
from ltood.training.checkpoint import Checkpoint, TrainingState, deferred_interrupt
from ltood.training.graphs import GraphedStep
from ltood.training.memory import parts_that_fit
from ltood.training.objective import Objective
from ltood.training.optimizers import WeightAverage, create_optimizer, rate_factor, set_rate


def optimise(
    objective: Objective, trained: Iterable[nn.Parameter], task: str, checkpoint: Checkpoint | None = None
) -> None:
    """Train the parameters in `trained` on the objective's batches. No other parameter changes."""
    config, batches, device = objective.config, objective.batches, objective.branch.device
    trained = [weight for weight in trained if weight.requires_grad]
    hardware, tuning = Hardware(device), objective.backbone is not None
    if objective.backbone is not None and objective.augmenter.in_parts:
        objective.backbone.parts = parts_that_fit(objective.backbone, batches, trained)
    graphed = hardware.gpu and _can_capture(objective)
    scaler = torch.GradScaler(init_scale=2.0**10, enabled=tuning and hardware.tuning_dtype == torch.float16)
    optimizer = create_optimizer(objective, trained, graphed)
    average = WeightAverage(objective, trained, config.average)
    state = TrainingState(objective, optimizer, average.values)
    start = checkpoint.restore(state) if checkpoint else 0

    def learn(batch: Batch) -> Tensor:
        optimizer.zero_grad()
        with hardware.mixed_precision(tuning=tuning):
            loss = objective({name: value.to(device, non_blocking=True) for name, value in batch.items()})
        scaler.scale(loss).backward()
        if objective.backbone is not None:
            distributed.sum_gradients(objective.backbone)
        if config.clip_norm:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(trained, config.clip_norm, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    run_step: Callable[[Batch], Tensor] = GraphedStep(learn, device) if graphed else learn
    with ExitStack() as stack:
        stack.enter_context(_training_only(objective, trained))
        stack.enter_context(distributed.synchronised_batch_norm(objective))
        interrupt = stack.enter_context(deferred_interrupt())
        for step, batch in events.track(_steps(objective, start), task, batches.steps, done=start):
            set_rate(optimizer, rate_factor(config, step, batches))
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
    batches, on_gpu = objective.batches, Hardware(objective.branch.device).gpu
    objective.train()
    for first in range(start - start % batches.per_epoch, batches.steps, batches.per_epoch):
        steps = range(max(first, start), min(first + batches.per_epoch, batches.steps))
        if first >= start:
            objective.before_epoch(first // batches.per_epoch)
        prefetch = on_gpu and objective.backbone is not None  # on a CPU it would only take a core from the step
        yield from zip(
            steps, threaded_map(batches.__getitem__, steps, 2) if prefetch else map(batches.__getitem__, steps)
        )


def _can_capture(objective: Objective) -> bool:
    """A graph repays its capture where a backbone trains, and needs fixed shapes and an optimiser that supports it."""
    plain = objective.augmenter.fixed_shapes and objective.config.optimizer != "sgd" and distributed.size() == 1
    return plain and objective.backbone is not None and objective.backbone.parts == 1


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
