"""What follows stage 1: the index, stage 2 and calibration. Each can be repeated alone."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ltood import events
from ltood.gate.calibration import Calibration, class_balanced_weights
from ltood.gate.index import FeatureIndex
from ltood.member import Member
from ltood.methods.classifiers import CLASSIFIERS, Lesson
from ltood.metrics import class_accuracies
from ltood.model.branch import in_chunks
from ltood.training.stage1 import seeded

LOGITS_FOR_TEMPERATURE = 2**23


def complete(member: Member) -> Calibration:
    build_index(member)
    train_stage2(member)
    return calibrate(member)


@torch.no_grad()
def build_index(member: Member) -> None:
    for head, bank in events.track(member.lessons(), "Indexing", 1 + len(member.probes)):
        before_neck = torch.cat([head.main.before_neck(chunk) for chunk in in_chunks(bank.inputs, head.main.device)])
        features = head.main.neck(before_neck)
        with_images = head is member.head or member.searches_images
        head.index = FeatureIndex.of(features, bank.labels(member.classes), with_images)
        if member.config.score == "plda":
            head.index.fit_plda(features, before_neck, member.head.index.counts)


def train_stage2(member: Member) -> None:
    config = member.config
    for head, bank in member.lessons():
        with seeded(member.seed):
            head.auxiliary = CLASSIFIERS[config.classifier](config, head.main).to(head.main.device)
            head.auxiliary.fit(Lesson(head.main, bank.inputs, bank.labels(member.classes), member.seed))
        head.eval()
    choices = member.head.auxiliary.choices
    if not choices:
        return
    accuracies = _held_out_accuracies(member, choices)
    best = int(np.argmax(accuracies))
    for head in (member.head, *member.probes):
        head.auxiliary.choose(choices[best])
    events.note(member.head.auxiliary.describe(choices[best], accuracies))


@torch.no_grad()
def _held_out_accuracies(member: Member, choices: Sequence[Any]) -> list[float]:
    truth, guesses = [], []
    for head, bank in member.trials():
        for inputs, seen, labels in head.see_all(bank.inputs, bank.labels(member.classes)):
            truth.append(labels)
            by_choice = []
            for choice in choices:
                head.auxiliary.choose(choice)
                by_choice.append(head.auxiliary(inputs, seen).argmax(1))
            guesses.append(torch.stack(by_choice))
    true, classes = torch.cat(truth).cpu().numpy(), len(member.classes)
    return [float(np.nanmean(class_accuracies(true, row, classes))) for row in torch.cat(guesses, 1).cpu().numpy()]


@torch.no_grad()
def calibrate(member: Member) -> Calibration:
    """Fit the score's size correction and scale, and the temperature, on images that the judging head never saw."""
    trials = [(head, bank.inputs, bank.labels(member.classes)) for head, bank in member.trials()]
    labels = torch.cat([trial[2] for trial in trials])
    weights = class_balanced_weights(labels.numpy(), member.head.index.counts.cpu().numpy())
    balance = torch.from_numpy(weights).float()
    member.reset_scorer()

    own, sizes, logits, done = [], [], [], 0
    stride = temperature_stride(len(labels), len(member.classes))
    for head, inputs, trial_labels in trials:
        for chunk, seen, truth in head.see_all(inputs, trial_labels):
            logits.append(head.auxiliary(chunk, seen)[-done % stride :: stride].cpu().clone())
            done += len(chunk)
            own.append(member.scorer.own_affinities(seen, truth).cpu())
            sizes.append(seen.index.counts[truth].cpu())
    member.scorer.fit_slopes(torch.cat(own), torch.cat(sizes), balance)
    member.temperature = fit_temperature(torch.cat(logits), labels[::stride], balance[::stride])

    parts, outcomes = [], []
    for head, inputs, trial_labels in trials:
        for chunk, seen, truth in head.see_all(inputs, trial_labels):
            parts.append(member.scorer.raw_scores(seen, (truth, member.head.index.counts)).cpu())
            outcomes.append(outcome(member.probabilities(head, chunk, seen), truth))
    scores = member.scorer.fit_scale(torch.cat(parts, 1), balance)
    return calibration_of(scores, weights, labels, outcomes)


def outcome(probabilities: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    top = probabilities.max(1)
    return top.indices, top.values, probabilities.gather(1, labels[:, None])[:, 0]


def calibration_of(
    scores: Tensor, weights: np.ndarray, labels: Tensor, outcomes: Iterable[tuple[Tensor, Tensor, Tensor]]
) -> Calibration:
    columns = (torch.cat(column).cpu().numpy() for column in zip(*outcomes))
    return Calibration(scores.cpu().numpy(), weights, labels.numpy(), *columns)


def temperature_stride(images: int, classes: int) -> int:
    """Every how many images to fit the temperature on: one number needs only a sample."""
    return math.ceil(images * classes / LOGITS_FOR_TEMPERATURE)


def fit_temperature(logits: Tensor, labels: Tensor, weights: Tensor) -> float:
    """The temperature with the least weighted log-loss. The loss is convex in its inverse, so bisect on the slope.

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
