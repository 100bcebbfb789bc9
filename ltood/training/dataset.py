"""Reading what a training run was given."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from ltood import events
from ltood.config import Config
from ltood.data.encoded import EncodedSet, Unreadable, unlabelled
from ltood.data.files import ImageFiles, StrPath
from ltood.data.groups import grouped_by
from ltood.data.images import file_digest
from ltood.data.intensity import learn_decoding
from ltood.data.labelled import Example, Labelled, read_labelled
from ltood.data.mistakes import check_spelling
from ltood.data.store import Inputs
from ltood.errors import LtoodError, UnreadableImage, some
from ltood.network.backbone import create_backbone
from ltood.network.feature_trunk import FeatureTrunk
from ltood.network.trunk import PixelTrunk, Trunk
from ltood.system.device import seeded
from ltood.training.relating import for_calibrating, looks, related

MAX_CLASSES = 20_000


@dataclass
class Dataset:
    """Features if the backbone is frozen, pixels if it trains."""

    trunk: Trunk
    known: EncodedSet
    outliers: Inputs | None = None
    val: EncodedSet | None = None
    unreadable: Unreadable = field(default_factory=dict)
    tuned_on: frozenset[str] = frozenset()  # as in `Record`
    optimism: float = 0.0


@dataclass(frozen=True)
class Listing:
    """The files of a run, before any is decoded."""

    known: list[Example]
    outliers: list[Example]
    val: list[Example]
    settled: bool = False  # whether related images have their groups already

    @classmethod
    def of(
        cls, data: Labelled, outliers: StrPath | None = None, val: Labelled | None = None, group_by: str | None = None
    ) -> "Listing":
        known = grouped_by(read_labelled(data), group_by)
        check_classes(known)
        return cls(
            known, unlabelled(ImageFiles([outliers])) if outliers else [], [] if val is None else read_labelled(val)
        )

    def fingerprint(self) -> str:
        """Changes with any label, group or file content, and not when the folder moves."""
        parts = (self.known, self.outliers, self.val)
        digest = hashlib.sha256(repr([len(part) for part in parts]).encode())
        for example in (example for part in parts for example in part):
            digest.update(ascii((example.label, example.group, content_of(example.path))).encode())
        return digest.hexdigest()

    def read(self, config: Config, device: torch.device, scratch: Path | None = None) -> Dataset:
        with seeded(0):  # a frozen random backbone is the same for every seed, and so are its cached features
            backbone = create_backbone(config)  # also when only pixels are wanted: a bad name must fail at once
        decoding = learn_decoding(self.known)
        trunk: Trunk = PixelTrunk(config, device, decoding=decoding)
        if config.frozen:
            trunk = FeatureTrunk.of(backbone, config, device, decoding)
        unreadable: Unreadable = {}
        known = trunk.read(self.known, unreadable, "Reading images", scratch)
        check_classes(known.examples)
        if lost := {example.label for example in self.known} - set(known.classes()):
            events.warn(f"Left out classes with no readable image: {some(sorted(lost))}.")
        _report_conflicts(known)
        pretrained = config.weights != "random"

        def describe(images: EncodedSet) -> Tensor:
            if pretrained and not config.frozen:
                return FeatureTrunk.of(backbone, config, device).embed(images.inputs, "Looking for related images")
            return looks(images.inputs)

        val, features = None, describe(known)
        known = known if self.settled else related(known, features, pretrained)
        if self.val:
            val = trunk.read(self.val, unreadable, "Reading validation images", scratch)
            val = for_calibrating(known, features, val, describe(val), pretrained)
        return self.with_outliers(Dataset(trunk, known, None, val, unreadable), scratch)

    def with_outliers(self, dataset: Dataset, scratch: Path | None = None) -> Dataset:
        if not self.outliers:
            return dataset
        outliers = dataset.trunk.read(self.outliers, dataset.unreadable, "Reading outliers", scratch)
        copies = outliers.among(set(dataset.known.digests))
        if copies.all():
            raise LtoodError("every outlier is also a training image; give --outliers images of none of the classes")
        if copies.any():
            events.warn(f"Left out {copies.sum()} outliers that are also training images.")
        return replace(dataset, outliers=outliers.where(~copies).inputs)


def content_of(path: str) -> str:
    try:
        return file_digest(path).hex()
    except UnreadableImage:
        return ""


def check_classes(examples: list[Example]) -> None:
    classes = Counter(example.label for example in examples)
    check_spelling(classes)
    if len(classes) < 2:
        raise LtoodError(f"only one class has images ({some(classes)}); training needs at least two")
    if len(classes) > MAX_CLASSES:
        raise LtoodError(f"{len(classes):,} classes are more than the limit of {MAX_CLASSES:,}; check the labels")


def _report_conflicts(images: EncodedSet) -> None:
    first: dict[str, Example] = {}
    pairs = ((first.setdefault(digest, example), example) for digest, example in zip(images.digests, images.examples))
    if conflicts := [f"{one.path} and {other.path}" for one, other in pairs if one.label != other.label]:
        events.warn(f"Identical images have different labels: {some(conflicts, 3)}.")
