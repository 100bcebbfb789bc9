"""Stage 1: a main branch for the model, and one without each fold."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ltood.config import Config
from ltood.data.store import ImageStore, select
from ltood.inference.record import Record, Split
from ltood.network.backbone import Backbone, create_backbone
from ltood.network.branch import Branch
from ltood.network.feature_trunk import FeatureTrunk
from ltood.network.trunk import Trunk
from ltood.system.device import Hardware, seeded
from ltood.training.checkpoint import Checkpoint
from ltood.training.dataset import Dataset
from ltood.training.main_branch import train_main_branch

OUTLIERS_KEPT = 4096  # after tuning a backbone, enough to refit the neck


@dataclass(frozen=True, repr=False)
class Stage1:
    trunk: Trunk
    mains: list[Branch]  # one for each of the split's fits
    record: Record


def train_stage1(
    config: Config,
    dataset: Dataset,
    split: Split,
    recipe: str,
    seed: int,
    folder: Path | None = None,
    earlier: tuple[Branch, dict[int, int]] | None = None,
) -> Stage1:
    """Checkpoints go into `folder`. `earlier` is a branch to start from, with the numbers that its classes have now."""
    trunk, outliers, classes = dataset.trunk, dataset.outliers, split.trained.classes()
    backbone = None if config.frozen else trainable_backbone(config, seed, trunk.device)

    def fit(number: int) -> tuple[Branch, list[int] | None]:
        name, task = (f"fold-{number}", f"Fold {number} of {split.fits - 1}") if number else ("main", "Stage 1")
        checkpoint, images = Checkpoint(folder / f"{name}.safetensors") if folder else None, split.training_set(number)
        inputs, labels = images.inputs, images.labels(classes)
        return train_main_branch(
            config, inputs, labels, outliers, backbone, seed, trunk.device, task, checkpoint, earlier
        )

    mains, levels = zip(*map(fit, range(split.fits)))
    if backbone is not None and config.branch_at == "neck":
        trunk = FeatureTrunk.of(backbone, config, trunk.device, trunk.decoding)
        trained = replace(split.trained, inputs=trunk.embed(split.trained.inputs, "Embedding images"))
        held = split.held and replace(split.held, inputs=trunk.embed(split.held.inputs, "Embedding held-out images"))
        split = Split(trained, held)
        if outliers is not None:
            some = np.random.default_rng(seed).permutation(len(outliers))[:OUTLIERS_KEPT]
            outliers = trunk.embed(select(outliers, some), "Embedding outliers")
    kept = torch.empty(0) if isinstance(outliers, ImageStore) else outliers
    sizes = dataset.known.labels(classes).bincount().tolist()
    return Stage1(
        trunk, list(mains), Record(recipe, seed, sizes, split, kept, levels[0], dataset.tuned_on, dataset.optimism)
    )


def trainable_backbone(config: Config, seed: int, device: torch.device) -> Backbone:
    with seeded(seed):
        backbone = create_backbone(config)
    backbone.tune_last(config.tuned_blocks)
    torch.backends.cudnn.benchmark |= Hardware(device).gpu
    return backbone.ready_for(device)
