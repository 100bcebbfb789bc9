"""`loss`: the classification term.

`counts` are the class sizes as the batches show them, after resampling and the sampler. A loss corrects only the
imbalance that is left in them, so the prior is never corrected twice.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ltood.config import Config

BETA = 0.9999
FOCAL_GAMMA = 2.0
EQUALIZATION_CHANCE = 0.9
LDAM_SCALE = 30.0


def cross_entropy(logits: Tensor, labels: Tensor, counts: Tensor, config: Config) -> Tensor:
    """-log p_y."""
    return F.cross_entropy(logits, labels, reduction="none")


def focal(logits: Tensor, labels: Tensor, counts: Tensor, config: Config) -> Tensor:
    """-(1 - p_y)^γ log p_y, γ = 2. Lin et al., "Focal Loss for Dense Object Detection", ICCV 2017."""
    plain = cross_entropy(logits, labels, counts, config)
    return (1 - (-plain).exp()) ** FOCAL_GAMMA * plain


def logit_adjusted(logits: Tensor, labels: Tensor, counts: Tensor, config: Config) -> Tensor:
    """CE(z + τ log π). Menon et al., "Long-Tail Learning via Logit Adjustment", ICLR 2021."""
    return cross_entropy(logits + config.tau * counts.log(), labels, counts, config)


def balanced_softmax(logits: Tensor, labels: Tensor, counts: Tensor, config: Config) -> Tensor:
    """CE(z + log π). Ren et al., "Balanced Meta-Softmax for Long-Tailed Visual Recognition", NeurIPS 2020."""
    return cross_entropy(logits + counts.log(), labels, counts, config)


def equalization(logits: Tensor, labels: Tensor, counts: Tensor, config: Config) -> Tensor:
    """CE in which each wrong class with π_k < 1/(2K) is dropped with chance 0.9.

    Tan et al., "Equalization Loss for Long-Tailed Object Recognition", CVPR 2020.
    """
    dropped = (counts < counts.mean() / 2) & (torch.rand_like(logits) < EQUALIZATION_CHANCE) & ~_is_true(logits, labels)
    return cross_entropy(logits.masked_fill(dropped, -1e4), labels, counts, config)


def ldam(logits: Tensor, labels: Tensor, counts: Tensor, config: Config) -> Tensor:
    """CE(30 (cos - Δ_y)), Δ_k = (n_min/n_k)^¼ / 2.

    Cao et al., "Learning Imbalanced Datasets with Label-Distribution-Aware Margin Loss", NeurIPS 2019.
    """
    margins = 0.5 * (counts.min() / counts) ** 0.25
    shifted = logits / config.head_scale - margins * _is_true(logits, labels)
    return cross_entropy(LDAM_SCALE * shifted, labels, counts, config)


def inverse_frequency(counts: Tensor) -> Tensor:
    """w_k ∝ 1/n_k."""
    return 1 / counts


def effective_number(counts: Tensor, beta: float = BETA) -> Tensor:
    """(1 - β^n) / (1 - β). Cui et al., "Class-Balanced Loss Based on Effective Number of Samples", CVPR 2019."""
    return (1 - beta**counts) / (1 - beta)


def inverse_effective_number(counts: Tensor) -> Tensor:
    return 1 / effective_number(counts)


def _is_true(logits: Tensor, labels: Tensor) -> Tensor:
    return labels[:, None] == torch.arange(logits.shape[1], device=logits.device)


class Loss(NamedTuple):
    per_image: Callable[[Tensor, Tensor, Tensor, Config], Tensor]
    class_weights: Callable[[Tensor], Tensor] | None = None
    tau: Callable[[Config], float] = lambda config: 0.0  # how much of the prior it corrects in the logits


LOSSES = {
    "ce": Loss(cross_entropy),
    "weighted": Loss(cross_entropy, inverse_frequency),
    "focal": Loss(focal),
    "class-balanced": Loss(cross_entropy, inverse_effective_number),
    "balanced-softmax": Loss(balanced_softmax, tau=lambda config: 1.0),
    "logit-adjusted": Loss(logit_adjusted, tau=lambda config: config.tau),
    "equalization": Loss(equalization),
    "ldam": Loss(ldam),
}


def class_weights(config: Config, counts: Tensor, progress: float) -> Tensor:
    """Weights that average 1 over the images drawn. `defer` holds them back, and lends some to a loss with none."""
    weigh = LOSSES[config.loss].class_weights
    if config.defer is not None:
        weigh = (weigh or inverse_effective_number) if progress >= config.defer else None
    weights = weigh(counts) if weigh else torch.ones_like(counts)
    return weights * counts.sum() / (weights * counts).sum()


def remaining_log_prior(config: Config, counts: Tensor, weights: Tensor) -> Tensor:
    """The prior that logits trained with this loss still assume, centred on zero."""
    remaining = (1 - LOSSES[config.loss].tau(config)) * counts.log() + weights.log()
    return remaining - remaining.mean()


def outlier_exposure(logits: Tensor) -> Tensor:
    """Cross-entropy to the uniform distribution. Hendrycks et al., "Deep Anomaly Detection with Outlier Exposure"."""
    return (logits.logsumexp(1) - logits.mean(1)).mean()
