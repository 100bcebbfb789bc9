"""Splitting a data set and running stage 1 on it, which gives a member that has only its main branch."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ltood.bank import Bank
from ltood.config import Config
from ltood.data.split import ALWAYS_TRAINED, assign_folds, hold_out
from ltood.data.store import ImageStore, Inputs, select
from ltood.errors import LtoodError
from ltood.member import Head, Member
from ltood.model.backbone import Backbone, create_backbone
from ltood.model.trunk import Trunk
from ltood.training.checkpoint import Checkpoint
from ltood.training.dataset import Dataset
from ltood.training.stage1 import seeded, train_main_branch

OUTLIERS_KEPT = 4096  # after tuning a backbone, enough to refit the neck
NOTHING_TO_HOLD_OUT = (
    "too few images can be held out for calibration; give classes several different images "
    "from more than one group, or use --val"
)


def split(known: Bank, share: float, seed: int) -> tuple[Bank, Bank]:
    """The images to train on, and those held out."""
    held = hold_out(known.labels(known.classes()).numpy(), known.units(), share, seed)
    return known.where(~held), known.where(held)


def train_member(
    dataset: Dataset,
    config: Config,
    seed: int,
    folder: Path | None = None,
    split_seed: int | None = None,
    earlier: Member | None = None,
) -> Member:
    """Checkpoints go into `folder`. With `earlier`, its main branch is the starting point."""
    split_seed = seed if split_seed is None else split_seed
    trained, held, folds = dataset.known, dataset.val, None
    classes, device = trained.classes(), dataset.trunk.device
    if held is None and config.frozen:
        folds = assign_folds(trained.labels(classes).numpy(), trained.units(), config.folds, split_seed)
        used = folds != ALWAYS_TRAINED
        folds[used] = np.unique(folds[used], return_inverse=True)[1]  # few groups may leave a fold empty
    elif held is None:
        trained, held = split(trained, config.holdout, split_seed)
    if (int(used.sum()) if held is None else len(held)) < 2:
        raise LtoodError(NOTHING_TO_HOLD_OUT)
    outliers = dataset.outliers
    backbone = None if config.frozen else _trainable_backbone(config, seed, device)
    start = (earlier.head.main, [classes.index(name) for name in earlier.classes]) if earlier else None

    def fit(bank: Bank, name: str, task: str) -> tuple[Head, list[int] | None]:
        checkpoint = Checkpoint(folder / f"{name}.safetensors") if folder else None
        labels = bank.labels(classes)
        main, levels = train_main_branch(
            config, bank.inputs, labels, outliers, backbone, seed, device, task, checkpoint, start
        )
        return Head(main), levels

    head, levels = fit(trained, "main", "Stage 1")
    probes = []
    if folds is not None:
        count = folds.max() + 1
        probes = [fit(trained.where(folds != k), f"fold-{k}", f"Fold {k + 1} of {count}")[0] for k in range(count)]

    trunk = dataset.trunk
    if backbone is not None and config.branch_at == "neck":
        trunk = Trunk.of(backbone, config, device)
        trained = replace(trained, inputs=_embedded(trunk, trained.inputs, "Embedding images"))
        held = held and replace(held, inputs=_embedded(trunk, held.inputs, "Embedding held-out images"))
        if outliers is not None:
            some = np.random.default_rng(seed).permutation(len(outliers))[:OUTLIERS_KEPT]
            outliers = _embedded(trunk, select(outliers, some), "Embedding outliers")
    kept = torch.empty(0) if isinstance(outliers, ImageStore) else outliers
    sizes = dataset.known.labels(classes).bincount().tolist()
    return Member(config, seed, classes, sizes, trunk, head, trained, kept, held, folds, probes, levels)


def _trainable_backbone(config: Config, seed: int, device: torch.device) -> Backbone:
    with seeded(seed):
        backbone = create_backbone(config)
    backbone.tune_last(config.tuned_blocks)
    torch.backends.cudnn.benchmark |= device.type == "cuda"
    return backbone.ready_for(device)


def _embedded(trunk: Trunk, inputs: Inputs, task: str) -> Inputs:
    return trunk.embed(inputs, task) if isinstance(inputs, ImageStore) else inputs
