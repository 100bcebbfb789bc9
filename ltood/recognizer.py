"""`Model`: what `ltood.train` and `ltood.load` return."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ltood import events
from ltood.bank import Unreadable
from ltood.data.files import ImageFiles, StrPath
from ltood.data.images import Source
from ltood.errors import LtoodError, UnreadableImage
from ltood.gate.calibration import Calibration
from ltood.gate.scores import Evidence
from ltood.member import Member
from ltood.priors import Prior
from ltood.scoring import Options, Result, Scoring
from ltood.streams import batched

if TYPE_CHECKING:
    from ltood.evaluation import Evaluation

Images = Source | Iterable[Source]


@dataclass
class Model:
    members: list[Member]
    calibration: Calibration
    unreadable: Unreadable = field(default_factory=dict)  # files left out when it was last fitted
    run: str = ""  # a digest of the data and settings that it was trained with
    # For ensembles:
    vote: Literal["mean", "mode"] = "mean"
    temperature: float = 1.0
    jointly_calibrated: bool = True  # if not, the first member's gate judges alone

    @property
    def classes(self) -> list[str]:
        return self.members[0].classes

    @cached_property
    def counts(self) -> np.ndarray:
        """Images per class in the training data, those held out of it included."""
        return np.array(self.members[0].class_sizes)

    @property
    def device(self) -> torch.device:
        return self.members[0].trunk.device

    @property
    def keeps_training_prior(self) -> bool:
        return any(
            one.config.classifier == "main" and one.head.main.log_prior.abs().max() > 1e-3 for one in self.members
        )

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

    def score(
        self,
        images: Images,
        *,
        keep: float = 0.95,
        prior: Prior = "uniform",
        top: int = 1,
        coverage: float | None = None,
        views: int = 1,
        progress: events.Listener | None = None,
    ) -> list[Result]:
        """One result per input, in order. A folder stands for the images in it."""
        with events.listening(progress):
            return list(self.stream(images, Options(keep, prior, top, coverage, views)))

    def stream(self, images: Images, options: Options | None = None) -> Iterator[Result]:
        """As `score`, one result at a time, in flat memory."""
        scoring = Scoring(self, options or Options())
        self.calibration.warn_if_short(scoring.options.keep)
        return (judged.result for judged in scoring.label(events.track(scoring.judge(each(images)), "Scoring", None)))

    def evaluate(
        self,
        data: StrPath,
        ood: StrPath | Sequence[StrPath] = (),
        *,
        keep: float = 0.95,
        prior: Prior = "uniform",
        top: int = 1,
        coverage: float | None = None,
        views: int = 1,
        progress: events.Listener | None = None,
    ) -> "Evaluation":
        """Measure the model on labelled images, and on folders of unknown ones."""
        from ltood.evaluation import evaluate

        folders = [ood] if isinstance(ood, str | os.PathLike) else ood
        with events.listening(progress):
            return evaluate(self, data, folders, Options(keep, prior, top, coverage, views))

    @torch.no_grad()
    def embed(self, images: Images) -> np.ndarray:
        """Main-branch features, one row per input. An ensemble gives its first member's."""
        member = self.members[0]
        parts = [np.empty((0, member.head.main.width), np.float32)]
        for chunk in batched(member.trunk.encode(each(images)), 64):
            for item in chunk:
                if item.output is None:
                    raise UnreadableImage(
                        f"cannot read {item.source if isinstance(item.source, str) else 'an image'}: {item.error}"
                    )
            inputs = torch.from_numpy(np.concatenate([item.output for item in chunk]))
            parts.append(member.head.main.features(inputs.to(self.device)).cpu().numpy())
        return np.concatenate(parts)

    def score_parts(self, seen: Sequence[Evidence]) -> list[Tensor]:
        """For each member of the gate, the parts of the OOD score. They add up to it."""
        judges = self.members if self.jointly_calibrated else self.members[:1]
        return [member.scorer(evidence) / len(judges) for member, evidence in zip(judges, seen)]

    def unfamiliarity(self, seen: Sequence[Evidence]) -> Tensor:
        return torch.cat(self.score_parts(seen), 1).sum(1)

    def probabilities(self, inputs: Sequence[Tensor], seen: Sequence[Evidence]) -> Tensor:
        each_member = [one.probabilities(one.head, x, evidence) for one, x, evidence in zip(self.members, inputs, seen)]
        if len(each_member) == 1:
            return each_member[0]
        stacked = torch.stack(each_member)
        combined = stacked.mean(0)
        if self.vote == "mode":  # the mean is worth less than one vote, so it only breaks ties
            combined = combined + (stacked == stacked.amax(2, keepdim=True)).sum(0)
        return (combined.clamp_min(1e-30).log() / self.temperature).softmax(1)


def each(images: Images) -> Iterator[Source]:
    """The inputs one by one, with folders opened up."""
    single = isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4)
    for image in [images] if single else images:  # type: ignore[union-attr]
        if isinstance(image, str | os.PathLike):
            yield from ImageFiles([image]) if os.path.isdir(image) else [os.fspath(image)]
        elif isinstance(image, Image.Image | np.ndarray):
            yield image
        else:
            raise LtoodError(f"cannot score a {type(image).__name__}; give paths, PIL images or NumPy arrays")
