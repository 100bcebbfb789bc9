"""What follows stage 1: the index, stage 2 and calibration."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ltood import events
from ltood.config import Config
from ltood.data.encoded import EncodedSet
from ltood.gate.calibration import class_balanced_weights
from ltood.gate.index import FeatureIndex
from ltood.gate.scorer import Scorer
from ltood.gate.scores import MainOutput, parts_of
from ltood.inference.metrics import class_accuracies
from ltood.inference.model import Model
from ltood.inference.predictor import Branches, Predictor, main_output, searches_images
from ltood.inference.recognizer import Member
from ltood.inference.uncertainty import optimism_of
from ltood.methods.classifiers import Classifier
from ltood.network.branch import Branch, in_chunks
from ltood.training.confidence import calibrate
from ltood.training.left_out import ROUNDS, Features, choose_blend, rehearse, share_caught
from ltood.training.stage1 import Stage1
from ltood.training.stage2 import train_classifier


class HeldOut(NamedTuple):
    """Some images, as seen by a fit that did not train on them."""

    branches: Branches
    index: FeatureIndex
    inputs: Tensor
    labels: Tensor

    def output(self) -> MainOutput:
        """Not stored: with thousands of classes, every image's logits would not fit in memory."""
        return main_output(self.branches.main, self.index, self.inputs)

    def logits(self) -> Tensor:
        return self.branches.auxiliary(self.inputs, self.output())


def complete(
    config: Config,
    stage1: Stage1,
    classifiers: Sequence[Classifier] = (),
    optimism: float = 0.0,
    judge: Predictor | None = None,
) -> Model:
    """Stage 2 is skipped if its `classifiers` are given, with the `optimism` of their choice.

    Given a `judge`, its index and blend stay too, and only the calibration is new.
    """
    record, split = stage1.record, stage1.record.split
    classes, groups, fresh = split.trained.classes(), split.held_out_groups(), not classifiers
    counts = split.trained.labels(classes).bincount()

    def features(main: Branch, images: EncodedSet) -> Features:
        with torch.no_grad():
            parts = [main.before_neck(chunk) for chunk in in_chunks(images.inputs, main.device)]
        return Features(torch.cat(parts), images.labels(classes))

    indexes, rehearsed = [judge.index] if judge else [], list[tuple[Branch, Features, Features]]()
    for fit, main in events.track(enumerate([] if judge else stage1.mains), "Indexing", split.fits):
        trained = features(main, split.training_set(fit))
        indexes.append(_index(config, main, trained, counts, fit == 0))
        if len(rehearsed) < ROUNDS and (images := split.held_out_set(fit)):
            rehearsed.append((main, trained, features(main, images)))
    classifiers = classifiers or [
        train_classifier(config, main, split.training_set(fit), record.seed) for fit, main in enumerate(stage1.mains)
    ]
    branches = list(map(Branches, stage1.mains, classifiers))
    with torch.no_grad():
        held = [
            HeldOut(branches[fit], indexes[fit], inputs, labels)
            for fit, main in enumerate(stage1.mains)
            for inputs, labels in _pieces(split.held_out_set(fit), classes, main.device)
        ]
        labels = torch.cat([piece.labels for piece in held]).cpu()
        if fresh and classifiers[0].choices:
            optimism = _choose(classifiers, held, labels.numpy(), groups)
        if fresh:
            optimism += record.optimism
        weights = class_balanced_weights(labels.numpy(), counts.numpy())
        balance = torch.from_numpy(weights).float()
        scorer, raw = _fit_scorer(config, held, balance, indexes[0].counts, bool(record.tuned_on))
        rounds = rehearse(scorer, rehearsed) if rehearsed else []
        if judge:
            scorer.shares.copy_(judge.scorer.shares)
        elif config.score == "blend":
            choose_blend(scorer, rounds, config.tuned_blocks != 0)
            mix = ", ".join(f"{share:.0%} {name}" for name, share in zip(scorer.names, scorer.shares) if share)
            events.note(f"The OOD score is {mix}" + ", which best caught known classes left out" * bool(rounds) + ".")
        scores, logits = scorer.fit_scale(raw, balance), lambda: map(HeldOut.logits, held)
        calibration, softening = calibrate(scores, logits, labels, weights, groups, len(classes))
    calibration = replace(calibration, optimism=optimism, catch=share_caught(scorer, rounds))
    predictor = Predictor(config, stage1.trunk, branches[0], indexes[0], scorer, softening)
    return Model(classes, [Member(predictor, record, branches[1:])], calibration)


@torch.no_grad()
def _index(config: Config, main: Branch, trained: Features, final_counts: Tensor, final: bool) -> FeatureIndex:
    (before_neck, labels), with_images = trained, final or searches_images(config)
    return FeatureIndex.of(
        main.neck(before_neck), labels, with_images, parts_of(config.score), before_neck, final_counts
    )


def _pieces(images: EncodedSet | None, classes: list[str], device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    if images is not None:
        chunks = list(in_chunks(images.inputs, device))
        yield from zip(chunks, images.labels(classes).to(device).split(len(chunks[0])))


def _choose(classifiers: Sequence[Classifier], held: list[HeldOut], labels: np.ndarray, groups: np.ndarray) -> float:
    """Give every classifier the choice that does best, and return how much that flatters it."""
    choices, guesses = classifiers[0].choices, []
    for choice in choices:
        for classifier in classifiers:
            classifier.choose(choice)
        guesses.append(torch.cat([piece.logits().argmax(1) for piece in held]).cpu().numpy())
    accuracies = [float(np.nanmean(class_accuracies(labels, row, classifiers[0].classes))) for row in guesses]
    best = int(np.argmax(accuracies))
    for classifier in classifiers:
        classifier.choose(choices[best])
    events.note(classifiers[0].describe(choices[best], accuracies))
    return optimism_of(np.stack(guesses) == labels, labels, groups, best)


def _fit_scorer(
    config: Config, held: list[HeldOut], weights: Tensor, final_counts: Tensor, tuned: bool
) -> tuple[Scorer, Tensor]:
    """The scorer, with its size correction and scale, and the held-out images' raw scores."""
    scorer = Scorer(config).to(final_counts.device)
    own = torch.cat([scorer.own_affinities(piece.output(), piece.labels) for piece in held])
    sizes = torch.cat([piece.index.counts[piece.labels] for piece in held])
    scorer.fit_slopes(own.cpu(), sizes.cpu(), weights)
    # A tuned backbone learnt as much of a class in every fit, so a fold's smaller class earns no more allowance.
    raw = torch.cat([scorer.raw_scores(one.output(), final_counts, None if tuned else one.labels) for one in held], 1)
    scorer.fit_scale(raw.cpu(), weights)
    return scorer, raw.cpu()
