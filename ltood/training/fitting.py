"""What follows stage 1: the index, stage 2 and calibration."""

from collections.abc import Iterator, Sequence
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
from ltood.gate.scores import MainOutput
from ltood.inference.metrics import class_accuracies
from ltood.inference.model import Model
from ltood.inference.predictor import Branches, Predictor, main_output, searches_images
from ltood.inference.recognizer import Member
from ltood.methods.classifiers import Classifier
from ltood.network.branch import Branch, in_chunks
from ltood.training.confidence import calibrate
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
    config: Config, stage1: Stage1, classifiers: Sequence[Classifier] = (), indexes: Sequence[FeatureIndex] = ()
) -> Model:
    """`classifiers` and `indexes`, one for each main branch, are fitted unless they are given."""
    split, classes, fresh = stage1.record.split, stage1.record.split.trained.classes(), not classifiers
    counts = split.trained.labels(classes).bincount()
    mains = events.track(enumerate(stage1.mains), "Indexing", split.fits)
    indexes = indexes or [_index(config, main, split.training_set(fit), counts, fit == 0) for fit, main in mains]
    classifiers = classifiers or [
        train_classifier(config, main, split.training_set(fit), stage1.record.seed)
        for fit, main in enumerate(stage1.mains)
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
            _choose(classifiers, held, labels.numpy())
        weights = class_balanced_weights(labels.numpy(), counts.numpy())
        scorer, scores = _fit_scorer(config, held, torch.from_numpy(weights).float(), indexes[0].counts)
        calibration, softening = calibrate(scores, lambda: map(HeldOut.logits, held), labels, weights, len(classes))
    predictor = Predictor(config, stage1.trunk, branches[0], indexes[0], scorer, softening)
    return Model(classes, [Member(predictor, stage1.record, branches[1:])], calibration)


@torch.no_grad()
def _index(config: Config, main: Branch, images: EncodedSet, final_counts: Tensor, final: bool) -> FeatureIndex:
    before_neck = torch.cat([main.before_neck(chunk) for chunk in in_chunks(images.inputs, main.device)])
    plda = (before_neck, final_counts) if config.score == "plda" else None
    labels = images.labels(images.classes())
    return FeatureIndex.of(main.neck(before_neck), labels, final or searches_images(config), plda)


def _pieces(images: EncodedSet | None, classes: list[str], device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    if images is not None:
        chunks = list(in_chunks(images.inputs, device))
        yield from zip(chunks, images.labels(classes).to(device).split(len(chunks[0])))


def _choose(classifiers: Sequence[Classifier], held: list[HeldOut], labels: np.ndarray) -> None:
    choices, accuracies = classifiers[0].choices, []
    for choice in choices:
        for classifier in classifiers:
            classifier.choose(choice)
        guesses = torch.cat([piece.logits().argmax(1) for piece in held]).cpu().numpy()
        accuracies.append(float(np.nanmean(class_accuracies(labels, guesses, classifiers[0].classes))))
    best = choices[int(np.argmax(accuracies))]
    for classifier in classifiers:
        classifier.choose(best)
    events.note(classifiers[0].describe(best, accuracies))


def _fit_scorer(config: Config, held: list[HeldOut], weights: Tensor, final_counts: Tensor) -> tuple[Scorer, Tensor]:
    """The scorer, with its size correction and scale, and the held-out images' scores."""
    scorer = Scorer(config).to(final_counts.device)
    own = torch.cat([scorer.own_affinities(piece.output(), piece.labels) for piece in held])
    sizes = torch.cat([piece.index.counts[piece.labels] for piece in held])
    scorer.fit_slopes(own.cpu(), sizes.cpu(), weights)
    raw = torch.cat([scorer.raw_scores(piece.output(), (piece.labels, final_counts)) for piece in held], 1)
    return scorer, scorer.fit_scale(raw.cpu(), weights)
