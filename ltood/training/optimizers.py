"""The optimiser, its schedule, and weight averaging."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ltood.config import Config
from ltood.storage.tensors import tensors_of
from ltood.training.batches import Batches
from ltood.training.objective import Objective

# Adam would give every class of a linear classifier steps of one size, and so weights of one length. With this large
# epsilon it acts like SGD there, which learns rare classes' directions better and leaves norms for τ-norm to correct.
LINEAR_EPSILON, LINEAR_RATE_FACTOR = 0.1, 30


def create_optimizer(objective: Objective, trained: list[nn.Parameter], graphed: bool) -> torch.optim.Optimizer:
    config, classifier = objective.config, objective.branch.classifier
    adamw = config.optimizer == "adamw"  # the published Adam and SGD recipes treat every weight alike
    depths = {} if objective.backbone is None else objective.backbone.depths()
    linear = set(classifier.parameters(recurse=False)) if adamw and isinstance(classifier, nn.Linear) else set()
    groups: dict[tuple[float, float, float], list[nn.Parameter]] = {}
    for weight in trained:
        rate, epsilon = config.lr, 1e-8
        if weight in depths:
            rate = (config.backbone_lr or config.lr) * config.layer_decay ** depths[weight]
        if weight in linear:
            rate, epsilon = rate * LINEAR_RATE_FACTOR, LINEAR_EPSILON
        decay = 0.0 if adamw and weight.ndim < 2 else config.weight_decay
        groups.setdefault((rate, decay, epsilon), []).append(weight)
    settings: list[dict[str, Any]] = [
        {"params": weights, "full_lr": rate, "weight_decay": decay, "eps": epsilon}
        | {"lr": weights[0].new_tensor(rate) if graphed else rate}  # a captured step reads its rate from the device
        for (rate, decay, epsilon), weights in groups.items()
    ]
    if config.optimizer == "sgd":
        return torch.optim.SGD(settings, momentum=0.9, nesterov=True)
    return (torch.optim.AdamW if adamw else torch.optim.Adam)(settings, fused=True, capturable=graphed)


def rate_factor(config: Config, step: int, batches: Batches) -> float:
    """The share of the full learning rate at `step`."""
    if config.schedule == "epoch-cosine":
        step -= step % batches.per_epoch
    progress = step / batches.steps
    warming = min(1.0, (step + 1) / max(1.0, config.warmup * batches.steps))
    if config.schedule == "step":
        return warming * 0.1 ** ((progress >= 0.6) + (progress >= 0.8))
    return warming * (1 + math.cos(math.pi * progress)) / 2


def set_rate(optimizer: torch.optim.Optimizer, factor: float) -> None:
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(group["full_lr"] * factor)
        else:
            group["lr"] = group["full_lr"] * factor


class WeightAverage:
    """θ̄ ← m θ̄ + (1 - m) θ with m = min(decay, (1 + t)/(10 + t)), over the weights and BatchNorm's statistics."""

    def __init__(self, module: nn.Module, trained: list[nn.Parameter], decay: float) -> None:
        statistics = [value for name, value in tensors_of(module).items() if ".running_" in f".{name}"]
        self.decay = decay
        self.live = [weight.detach() for weight in trained] + statistics if decay else []
        self.values = [value.clone() for value in self.live]

    def update(self, step: int) -> None:
        if self.decay:
            get_ema_multi_avg_fn(min(self.decay, (1 + step) / (10 + step)))(self.values, self.live, step)

    def apply(self) -> None:
        for live, value in zip(self.live, self.values):
            live.copy_(value)
