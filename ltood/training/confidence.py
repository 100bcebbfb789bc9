"""Making confidence match accuracy on held-out images."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ltood.gate.calibration import Calibration
from ltood.gate.tail import p_value_steps

LOGITS_SAMPLED = 2**23  # one number needs only a sample
CLASSES_KEPT = 16  # per held-out image, to tell what its label would be under another class mix


def calibrate(
    scores: Tensor,
    logits: Callable[[], Iterable[Tensor]],
    labels: Tensor,
    weights: np.ndarray,
    groups: np.ndarray,
    classes: int,
) -> tuple[Calibration, float]:
    """The calibration, and the softening. `logits` gives them in pieces, since all may not fit in memory."""
    stride, sample, done = math.ceil(len(labels) * classes / LOGITS_SAMPLED), [], 0
    for piece in logits():
        sample.append(piece[-done % stride :: stride].cpu().clone())
        done += len(piece)
    softening = fit_softening(torch.cat(sample), labels[::stride], torch.from_numpy(weights[::stride]).float())
    outcomes, done = [], 0
    for piece in logits():
        chances = (piece.cpu() / softening).softmax(1)
        top, true = chances.max(1), chances.gather(1, labels[done : done + len(piece), None])
        kept = chances.topk(min(classes, CLASSES_KEPT))
        outcomes.append((top.indices, top.values, true[:, 0], kept.indices.int(), kept.values))
        done += len(piece)
    predicted, confidences, true_chances, top_classes, top_chances = (
        torch.cat(column).numpy() for column in zip(*outcomes)
    )
    held = scores.cpu().numpy(), weights, labels.numpy()
    steps, shares = p_value_steps(*held, groups)
    judged = predicted, confidences, true_chances
    calibration = Calibration(*held, *judged, groups, steps, shares, top_classes=top_classes, top_chances=top_chances)
    return calibration, softening


def fit_softening(logits: Tensor, labels: Tensor, weights: Tensor) -> float:
    """The divisor with the least weighted log-loss. The loss is convex in its inverse, so bisect on the slope.

    Targets are smoothed as if one more image had been wrong, so that a perfect held-out set does not imply certainty.
    """
    weights = weights / weights.sum()
    doubt = float(weights.square().sum()) / 2
    runner_up = logits.masked_fill(F.one_hot(labels, logits.shape[1]).bool(), -math.inf).amax(1)
    targets = logits.gather(1, labels[:, None])[:, 0].lerp(runner_up, doubt)
    low, high = math.log(1e-3), math.log(1e2)
    for _ in range(16):
        middle = (low + high) / 2
        expected = ((logits / math.exp(middle)).softmax(1) * logits).sum(1)
        low, high = (middle, high) if weights @ (expected - targets) > 0 else (low, middle)
    return math.exp((low + high) / 2)
