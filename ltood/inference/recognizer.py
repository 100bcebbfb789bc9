"""One or several predictors behind one calibrated gate."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ltood.data.encoded import Unreadable
from ltood.errors import LtoodError
from ltood.gate.calibration import Calibration
from ltood.gate.scores import MainOutput
from ltood.inference.predictor import Branches, Predictor
from ltood.inference.record import Record


@dataclass(frozen=True, repr=False)
class Member:
    predictor: Predictor
    record: Record
    fold_branches: list[Branches]  # number k never saw fold k

    def descriptions(self) -> Tensor:
        """`Predictor.description` of each training image."""
        if self.predictor.trunk.gives_features:
            return self.record.split.trained.inputs[:]
        return self.predictor.index.search("images").vectors()


@dataclass(frozen=True, repr=False, eq=False)
class Recognizer:
    classes: list[str]
    members: list[Member]
    calibration: Calibration
    unreadable: Unreadable = field(default_factory=dict)  # files left out when it was last fitted
    run: str = ""  # a digest of the data and settings that it was trained with
    folder: Path | None = None  # where it is saved
    # For ensembles:
    vote: Literal["mean", "mode"] = "mean"
    softening: float = 1.0
    jointly_calibrated: bool = True  # if not, the first member's gate judges alone

    def __repr__(self) -> str:
        backbones = " + ".join(predictor.config.backbone for predictor in self.predictors)
        return f"<ltood.Model: {len(self.classes):,} classes, {self.counts.sum():,} images, {backbones}>"

    @property
    def predictors(self) -> list[Predictor]:
        return [member.predictor for member in self.members]

    @cached_property
    def counts(self) -> np.ndarray:
        """Images per class in the training data, those held out of it included."""
        return np.array(self.members[0].record.class_sizes)

    @property
    def device(self) -> torch.device:
        return self.predictors[0].trunk.device

    @property
    def keeps_training_prior(self) -> bool:
        return any(
            one.config.classifier == "main" and one.branches.main.log_prior.abs().max() > 1e-3
            for one in self.predictors
        )

    @property
    def blank_score(self) -> float:
        """The least OOD score of a blank frame: beyond every threshold, unless such frames are a class."""
        return -np.inf if self.members[0].record.split.trained.blank_class else float(self.calibration.steps[-1]) + 1

    def fingerprint(self) -> str:
        """Changes whenever the model is trained, refitted or calibrated anew."""
        held = self.calibration
        return hashlib.sha256(
            held.scores.tobytes() + held.confidences.tobytes() + ascii(self.classes).encode()
        ).hexdigest()

    def only_member(self, action: str) -> Member:
        if len(self.members) > 1:
            raise LtoodError(f"{action} does not work on an ensemble; run it on each member, then ltood ensemble again")
        return self.members[0]

    def main_outputs(self, inputs: Sequence[Tensor]) -> list[MainOutput]:
        return [predictor.main_output(own) for predictor, own in zip(self.predictors, inputs)]

    def score_parts(self, outputs: Sequence[MainOutput]) -> list[Tensor]:
        """For each member of the gate, the parts of the OOD score. They add up to it."""
        judges = self.predictors if self.jointly_calibrated else self.predictors[:1]
        return [judge.scorer(output) / len(judges) for judge, output in zip(judges, outputs)]

    def unfamiliarity(self, outputs: Sequence[MainOutput]) -> Tensor:
        return torch.cat(self.score_parts(outputs), 1).sum(1)

    def probabilities(self, inputs: Sequence[Tensor], outputs: Sequence[MainOutput]) -> Tensor:
        each_member = [one.probabilities(x, output) for one, x, output in zip(self.predictors, inputs, outputs)]
        if len(each_member) == 1:
            return each_member[0]
        stacked = torch.stack(each_member)
        combined = stacked.mean(0)
        if self.vote == "mode":  # the mean is worth less than one vote, so it only breaks ties
            combined = combined + (stacked == stacked.amax(2, keepdim=True)).sum(0)
        return (combined.clamp_min(1e-30).log() / self.softening).softmax(1)
