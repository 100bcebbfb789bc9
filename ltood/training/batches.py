"""What each training step sees. A batch depends on the seed and the step alone, so a run can resume exactly."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ltood.config import Config
from ltood.data.augmentation import DRAWS
from ltood.data.store import ImageStore, Inputs
from ltood.methods import losses, samplers
from ltood.methods.augmenters import Batch
from ltood.methods.contrastive import OUTLIER, tail_classes
from ltood.system import distributed

MIN_EPOCHS = 3  # when the length is given in steps, a large data set is still seen this often
TAIL_SLOTS = 0.25  # second views for tail images, as a share of the batch


class Batches:
    """Rows of a batch: first views of known images, then second views, then outliers.

    `inputs` and `draws` hold this process's share of the rows. Every other entry describes the whole batch.
    """

    def __init__(
        self,
        config: Config,
        inputs: Inputs,
        labels: Tensor,
        seed: int,
        outliers: Inputs | None = None,
        second_views: str = "none",
        tail: Tensor | None = None,
    ) -> None:
        self.config, self.inputs, self.labels, self.seed, self.outliers = config, inputs, labels, seed, outliers
        self.counts = torch.bincount(labels).float()
        self.tail = tail_classes(self.counts, config.tail_share) if tail is None else tail
        self.size = min(config.batch_size, len(labels))
        self.per_epoch = len(labels) // self.size  # an incomplete batch is dropped; it is another one each epoch
        epochs = config.epochs
        self.steps = epochs * self.per_epoch if epochs else max(config.steps, MIN_EPOCHS * self.per_epoch)
        if config.tunes_first and isinstance(inputs, ImageStore):
            self.steps = config.tuning_steps
        self.second_size = {"none": 0, "tail": max(1, int(TAIL_SLOTS * self.size)), "all": self.size}[second_views]
        self.outlier_size = 0 if outliers is None else max(1, round(config.outlier_share * self.size))
        self.classified = self.size * (2 if config.second_views == "all" else 1)  # rows in the classification term
        self.amend: Callable[[Batch, np.random.Generator, int], None] = lambda batch, rng, step: None
        self._epoch = lru_cache(maxsize=2)(self._plan_epoch)

    def _plan_epoch(self, epoch: int) -> tuple[Tensor, Tensor, Tensor]:
        """The order of the known images and of the outliers, and the class counts that this order stands for."""
        rng = np.random.default_rng([self.seed, epoch, 0])
        total = len(self.labels)
        sampler = samplers.SAMPLERS[self.config.sampler]
        chances = sampler(self.counts, epoch / max(1, (self.steps - 1) // self.per_epoch))
        if sampler is samplers.instance:
            known = rng.permutation(total)
        else:
            weights = (chances / self.counts)[self.labels].double().numpy()
            known = rng.choice(total, total, p=weights / weights.sum())
        shuffled = rng.permutation(0 if self.outliers is None else len(self.outliers))
        outliers = np.resize(shuffled, self.per_epoch * self.outlier_size)
        return torch.from_numpy(known), torch.from_numpy(outliers), chances * total

    def __getitem__(self, step: int) -> Batch:
        epoch, position = divmod(step, self.per_epoch)
        known, outliers, counts = self._epoch(epoch)
        first = known[position * self.size :][: self.size]
        outliers = outliers[position * self.outlier_size :][: self.outlier_size]
        is_tail = self.tail[self.labels[first]]
        repeated = (~is_tail).byte().argsort(stable=True)[: self.second_size]
        images = torch.cat([torch.arange(self.size), repeated])
        padding = ~is_tail[repeated] & (self.second_size < self.size)
        filler = torch.zeros(self.outlier_size, dtype=torch.bool)
        rng = np.random.default_rng([self.seed, step, 1])
        batch = {
            "labels": torch.cat([self.labels[first[images]], torch.full((self.outlier_size,), OUTLIER)]),
            "images": torch.cat([images, self.size + torch.arange(self.outlier_size)]),
            "valid": ~torch.cat([torch.zeros_like(is_tail), padding, filler]),
            "tail": torch.cat([is_tail[images], filler]),
            "counts": counts,
            **self._load(first[images], outliers, rng),
        }
        self.amend(batch, rng, step)
        batch["weights"] = losses.class_weights(self.config, batch["counts"], step / self.steps)
        return batch

    def _load(self, known: Tensor, outliers: Tensor, rng: np.random.Generator) -> Batch:
        pixels = isinstance(self.inputs, ImageStore)
        rows = torch.arange(len(known) + len(outliers))
        share = rows[distributed.own_share()] if pixels else rows
        parts = [self.inputs[known[share[share < len(known)]]]]
        if self.outliers is not None:
            parts.append(self.outliers[outliers[share[share >= len(known)] - len(known)]])
        if not pixels:
            return {"inputs": torch.cat(parts)}
        draws = torch.from_numpy(rng.random((len(rows), DRAWS), np.float32))
        return {
            "inputs": torch.cat(parts),
            "draws": draws[share],
            "turns": torch.from_numpy(rng.integers(4, size=self.size)),
        }
